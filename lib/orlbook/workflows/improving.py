"""From a log to a policy that is shown to be better, or to the finding that none was."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook._utils.errors import InputError, whole_number
from orlbook.evaluation.evaluation import Evaluation
from orlbook.evaluation.report import Report
from orlbook.fitting import Classifier, Regressor
from orlbook.fitting.folds import deal
from orlbook.learners import Learner, TrainedPolicy
from orlbook.learners.algorithms.table import learner_for
from orlbook.learners.networks.lookup import is_countable
from orlbook.logs import Log, read_log
from orlbook.logs.io.read import LogLike
from orlbook.workflows.improvement import Improvement
from orlbook.workflows.training import train

_LEAST_UNITS, _POWER = 12, 0.8
_NETWORK = {"hidden_sizes": (64, 64)}
_Recipe = tuple[Any, dict[str, Any]]


def improve(
    log: LogLike,
    *,
    candidates: Sequence[str | type[Learner]] | Mapping[Any, Mapping[str, Any]] | None = None,
    gamma: float | None = None,
    baseline: Any = None,
    markov: bool = False,
    sensitivity: bool | Sequence[float] = False,
    persistent: bool = False,
    confidence: float = 0.95,
    steps: int = 3000,
    behavior_model: Classifier | None = None,
    value_model: Regressor | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = False,
) -> Improvement:
    """Look for a better policy, and test it once on episodes that played no part in the search.

    Half of the episodes, or of the groups, are set aside. On the other half each candidate is
    trained on two thirds and scored on the rest, and the winner is trained again on all of it. It
    is returned only if its gain on the held-out half is `reliable`, and its interval is above zero.
    Running this again with other seeds or candidates until it succeeds voids that test.

    Args:
        log: A `Log`, or anything that `read_log` reads under the usual column names.
        candidates: Learners as `train` takes them, simplest first, and `constant` for the best
            single action; or a mapping from those to their settings. By default `constant`, `tree`
            and `cql`, with `spibb` for numbered or labelled states and `iql` for episodes; for
            continuous actions, `iql` and `td3bc`.
        gamma: The discount. It may be left out if every episode has one step.
        baseline: The policy to beat, in any form that `evaluate` takes. By default the logged one.
        markov: As for `evaluate`. Without it a log with no probabilities can show no gain.
        sensitivity: As for `evaluate`. It is added to the test's report, and decides nothing.
        persistent: As for `evaluate`.
        confidence: Of the two-sided interval. Where there is no gain, a policy is returned about
            (1 - confidence) / 2 of the time.
        steps: Updates for each candidate that is a network.
        behavior_model: As for `evaluate`.
        value_model: As for `evaluate`.
        seed: For the split, the candidates and the test.
        device: `cpu`, `cuda` or `auto`.
        progress: Show a bar for each candidate.

    Returns:
        The policy or None, the held-out report, how each candidate did, and about how much data
        would settle the matter.

    Raises:
        InputError: If the log has under twelve episodes or groups, or a candidate does not suit it.
        FloatingPointError: If every candidate's training fails.
    """
    log, seed = read_log(log), whole_number("seed", seed, least=0)
    models: dict[str, Any] = {"behavior_model": behavior_model, "value_model": value_model}
    shared: dict[str, Any] = {"markov": markov, "confidence": confidence, "device": device}
    whole = Evaluation(log, gamma=gamma, baseline=baseline, seed=seed, **shared, **models)
    whole = replace(whole, gamma=whole.discount)
    test = replace(whole, sensitivity=sensitivity, persistent=persistent)
    recipes, rng = (
        _recipes(candidates, log, whole.discount, models),
        np.random.default_rng([seed, 1]),
    )
    pile, count = deal(log, _LEAST_UNITS, rng)
    if count < _LEAST_UNITS:
        raise InputError(
            f"{log.source} has {count} {'episodes' if log.group is None else 'groups'}, and a "
            f"search with a test of its own needs at least {_LEAST_UNITS}."
        )

    def trained(name: str, part: Log) -> TrainedPolicy:
        algorithm, settings = recipes[name]
        usual = {"steps": steps, "seed": seed, "device": device, "progress": progress}
        options: dict[str, Any] = usual | settings
        return train(algorithm, part, **options)

    trials: dict[str, Report | FloatingPointError] = {}
    if len(recipes) > 1:
        fitting = log.select(pile < 4)
        trial = replace(whole, log=log.select((pile >= 4) & (pile < 6)))
        for name in recipes:
            try:
                trials[name] = trial.report(trained(name, fitting))
            except FloatingPointError as error:
                trials[name] = error
    name = _winner(trials) if trials else next(iter(recipes))
    candidate = trained(name, log.select(pile < 6))
    report = replace(test, log=log.select(pile >= 6)).report(candidate)
    report = report._about(f"the candidate {name}")
    shown = report.verdict == "reliable" and report.difference.sign > 0
    needed, gain = (None, None) if shown else _episodes_needed(report, log.n_episodes)
    return Improvement(
        policy=candidate if shown else None,
        candidate=candidate,
        name=name,
        report=report,
        n_episodes_needed=needed,
        assumed_gain=gain,
        _n_episodes=log.n_episodes,
        _table=_table(trials, name, report),
    )


def _recipes(
    candidates: Any, log: Log, gamma: float, models: Mapping[str, Any]
) -> dict[str, _Recipe]:
    if candidates is None:
        candidates = ["iql", "td3bc"]
        if log.discrete_actions:
            learned = [
                "tree",
                *["spibb"] * is_countable(log),
                "cql",
                *["iql"] * (log.max_length > 1),
            ]
            candidates = ["constant", *(learned if log.state is not None else ())]
    if isinstance(candidates, str | type):
        candidates = [candidates]
    wanted = candidates if isinstance(candidates, Mapping) else {x: {} for x in candidates}
    recipes = {}
    for algorithm, own in wanted.items():
        constant = algorithm == "constant"
        kind = learner_for("tree" if constant else algorithm, log)
        if kind.needs_history:
            raise InputError(
                f"{kind.name} chooses from an episode's past, so a log cannot test it. Leave it "
                "out of the candidates."
            )
        usual: dict[str, Any] = {"gamma": 0.0 if log.max_length == 1 else gamma}
        if "hidden_sizes" in (known := kind.settings_type.__dataclass_fields__):
            usual = {"gamma": min(usual["gamma"], 0.99), **_NETWORK}
        usual |= {name: x for name, x in models.items() if name in known and x is not None}
        settings = usual | ({"depth": 0} if constant else {}) | dict(own)
        recipes["constant" if constant else kind.name] = "tree" if constant else algorithm, settings
    if not recipes:
        raise InputError("candidates must name at least one learner")
    return recipes


def _winner(trials: Mapping[str, Report | FloatingPointError]) -> str:
    """The first that is within a standard error of the one likeliest to pass the test."""
    reports = {name: x for name, x in trials.items() if isinstance(x, Report)}
    if not reports:
        raise FloatingPointError(
            f"every candidate failed. The first: {next(iter(trials.values()))}"
        )
    # A candidate that is the baseline has no loss to fear, and no gain to show.
    reports = {name: x for name, x in reports.items() if not x._is_the_baseline} or reports
    valued = {
        name: x for name, x in reports.items() if x._headline and x.difference.std_error is not None
    }
    if not valued:
        return next(iter(reports))

    def promise(name: str) -> float:
        """The low end to expect on the held-out half, which is three times as large."""
        gap = valued[name].difference
        return (gap.value or 0) - 1.96 * (gap.std_error or 0) / math.sqrt(3)

    best = max(valued, key=promise)
    leader = valued[best]._headline
    for name, report in valued.items():
        assert leader and report._headline
        if promise(best) - promise(name) <= float((leader - report._headline).std_error):
            return name
    return best


def _episodes_needed(report: Report, n_episodes: int) -> tuple[int | None, float | None]:
    """For a gain as estimated, but no less than one standard error."""
    gap = report.difference
    if gap.value is None or not gap.std_error or gap.sign:
        return None, None
    gain = max(gap.value, gap.std_error)
    z = NormalDist().inv_cdf((1 + report.confidence) / 2) + NormalDist().inv_cdf(_POWER)
    return int(float(f"{n_episodes * (z * gap.std_error / gain) ** 2:.2g}")), gain


def _table(trials: Mapping[str, Any], winner: str, report: Report) -> pd.DataFrame:
    rows = [
        {"candidate": name, "stage": "selection"}
        | (x._row() if isinstance(x, Report) else {"verdict": "failed"})
        for name, x in trials.items()
    ]
    rows.append({"candidate": winner, "stage": "test"} | report._row())
    table = pd.DataFrame(rows).reindex(columns=["candidate", "stage", *report._row()])
    table.insert(2, "chosen", table.candidate == winner)
    return table.astype(dict.fromkeys(table.columns[4:], float))
