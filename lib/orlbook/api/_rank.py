"""Choosing among candidate policies from the log alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from orlbook._errors import InputError
from orlbook.api._evaluate import fits_of, report_on
from orlbook.api._report import Report
from orlbook.logs import Log, LogLike, read_log
from orlbook.ope import Bootstrap

_OF_THE_LOG = ("seed", "device", "behavior_model")


def rank(
    log: LogLike, policies: Mapping[str, Any], *, gamma: float, **options: Any
) -> pd.DataFrame:
    """Evaluate each named policy, and order them by value. Unsupported ones come last, unranked.

    The fits that depend on the log alone are made once. The leader was chosen for its high
    estimate, which therefore tends to flatter it: confirm it on episodes that played no part in
    the choice.

    Args:
        log: As for `evaluate`.
        policies: Names for anything that `evaluate` takes as a policy.
        gamma: The discount.
        options: Those of `evaluate`.

    Returns:
        A row for each policy. The columns are `rank`, `verdict`, `estimator`, `value`, `low`,
        `high`, `difference` (from the logged policy), and `gap_low` and `gap_high`: an interval for
        how far the leader is ahead, paired by episode. Those intervals are widened to hold together
        (Bonferroni), so a candidate with `gap_low` at or below zero may really be the better one.

    Raises:
        InputError: As `evaluate` does, with the name of the policy.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must map at least one name to a policy")
    log = read_log(log)
    reports = reports_on(log, policies, gamma=gamma, **options)
    return ranking(log, reports, seed=options.get("seed", 0))


def reports_on(log: Log, policies: Mapping[str, Any], **options: Any) -> dict[str, Report]:
    shared = {name: options.pop(name) for name in _OF_THE_LOG if name in options}
    fits, reports = fits_of(log, **shared), {}
    for name, policy in policies.items():
        try:
            reports[name] = report_on(fits, policy, **options)
        except InputError as error:
            raise InputError(f"while evaluating {name!r}: {error}") from error
    return reports


def ranking(log: Log, reports: Mapping[str, Report], *, seed: int) -> pd.DataFrame:
    valued = {name: r._headline for name, r in reports.items() if r._headline is not None}
    order = sorted(valued, key=lambda name: -float(valued[name].value))
    gaps = {}
    if len(order) > 1:
        leader = valued[order[0]]
        risk = (1 - reports[order[0]].confidence) / math.comb(len(order), 2)
        bootstrap = Bootstrap(
            log.to(leader.value.device), np.random.default_rng(seed), confidence=1 - risk
        )
        gaps = {name: bootstrap.interval(leader - valued[name]) for name in order[1:]}

    def row(name: str) -> tuple[Any, ...]:
        report, undefined = reports[name], (None, None)
        place = order.index(name) + 1 if name in valued else None
        numbers = (report.value, *(report.interval or undefined), report.difference.value)
        return place, report.verdict, report.estimator, *numbers, *(gaps.get(name) or undefined)

    names = [*order, *(name for name in reports if name not in valued)]
    numeric = ["value", "low", "high", "difference", "gap_low", "gap_high"]
    table = pd.DataFrame(
        map(row, names), pd.Index(names, name="policy"), ["rank", "verdict", "estimator", *numeric]
    )
    return table.astype({"rank": "Int64"} | dict.fromkeys(numeric, "float64"))
