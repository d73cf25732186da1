"""Choosing among candidate policies from the log alone."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.files import write_text
from orlbook.evaluation import figures, html
from orlbook.evaluation.evaluation import Evaluation
from orlbook.evaluation.report import Report
from orlbook.evaluation.text import table_rows
from orlbook.logs import Log, read_log
from orlbook.logs.io.read import LogLike
from orlbook.ope import Bootstrap


def rank(
    log: LogLike,
    policies: Mapping[str, Any],
    *,
    gamma: float | None = None,
    report: str | PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Evaluate each named policy, and order them by value. Unsupported ones come last, unranked.

    The fits that depend on the log alone are made once. The leader was chosen for its high
    estimate, which therefore tends to flatter it: confirm it on episodes that played no part in
    the choice.

    Args:
        log: As for `evaluate`.
        policies: Names for anything that `evaluate` takes as a policy.
        gamma: The discount. It may be left out if every episode has one step.
        report: A file for a page that shows the ranking, and each policy's own report.
        options: Those of `evaluate`.

    Returns:
        A row for each policy. The columns are `rank`, `verdict`, `estimator`, `value`, `low`,
        `high`, `difference` (from the baseline, or else the logged policy), and `gap_low` and
        `gap_high`: an interval for how far the leader is ahead, paired by episode. Those intervals
        are widened to hold together (Bonferroni), so a candidate with `gap_low` at or below zero
        may really be the better one. `diverged` marks a policy whose training did.

    Raises:
        InputError: As `evaluate` does, with the name of the policy.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must map at least one name to a policy")
    log = read_log(log)
    reports = reports_on(log, policies, gamma=gamma, **options)
    table = ranking(log, reports, seed=options.get("seed", 0))
    if report is not None:
        save_page(table, reports, Path(report))
    return table


def reports_on(log: Log, policies: Mapping[str, Any], **options: Any) -> dict[str, Report]:
    evaluation, reports = Evaluation(log, **options), {}
    for name, policy in policies.items():
        try:
            reports[name] = evaluation.report(policy)._about(str(name))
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
    table["diverged"] = [reports[name].diverged for name in names]
    return table.astype({"rank": "Int64"} | dict.fromkeys(numeric, "float64"))


def save_page(table: pd.DataFrame, reports: Mapping[str, Report], path: Path) -> None:
    ordered = [reports[name] for name in table.index]
    first, rows = ordered[0], pd.DataFrame([report._row() for report in ordered], table.index)
    level, other = first._level, first.compared_with
    finding = first.finding if first.estimator else "This log cannot value any of these policies."
    if table["rank"].count() > 1:
        close = [str(name) for name in table.index[1:] if table.gap_low[name] <= 0]
        lead = f"is not clearly ahead of {', '.join(close)}" if close else "leads clearly"
        finding = f"{first.policy} has the highest estimate, and {lead}. {finding}"
    shown = rows.assign(
        behind=table.value.iloc[0] - table.value,
        behind_low=table.gap_low,
        behind_high=table.gap_high,
    )
    if table.diverged.any():
        shown["training"] = table.diverged.map({True: "diverged", False: ""})
    cells = zip(["policy", *map(str, table.index)], table_rows(shown, level), strict=True)
    gaps = figures.differences_in(rows)
    page = html.render(
        "page.html",
        title=f"Ranking of {len(ordered)} policies: {first.source}",
        body="ranking.html",
        finding=finding,
        next_step=first._advice(),
        compared_with=other,
        rows=[[name, *row] for name, row in cells],
        figure=figures.differences(gaps, other, level) if first.difference.interval else None,
        each=[(x.policy, html.render("report.html", **x._shown())) for x in ordered],
    )
    write_text(path, page)
