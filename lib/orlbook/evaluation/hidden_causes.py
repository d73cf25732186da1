"""From the analyses of a policy and its baseline to a `Sensitivity`, with what it assumes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from orlbook import ope
from orlbook._utils.errors import InputError
from orlbook.evaluation import verdict as _verdict
from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.calibration import calibrate
from orlbook.evaluation.choice import headline_among
from orlbook.evaluation.confounding import COLUMNS, Confounding, Side
from orlbook.evaluation.diagnostics import MAX_Z, Diagnostics
from orlbook.evaluation.estimators import ESTIMATORS
from orlbook.evaluation.reasons import Reason
from orlbook.evaluation.sensitivity_result import Sensitivity
from orlbook.evaluation.text import Value
from orlbook.logs import Log
from orlbook.ope.robust import check_odds

USUAL_ODDS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0)
# A bound turns on the worst 1 / (1 + odds) of the episodes that follow the policy.
_FEWEST_IN_A_TAIL = 5
_LOSS = "A loss is shown, at the odds where the upper limit of the difference is negative."
_LOGGED = (
    "The odds are relative to the logged probabilities. If the actions were really drawn with "
    "those, the true odds are 1, whatever the logger saw."
)


def is_possible(log: Log) -> bool:
    return log.discrete_actions and log.state is not None


def checked_odds(odds: Any, log: Log) -> list[float]:
    """A user's odds, if the log can be analyzed at all."""
    try:
        factors = np.atleast_1d(np.asarray(USUAL_ODDS if odds is True else odds, float))
    except (TypeError, ValueError):
        factors = np.zeros(0)
    if factors.ndim > 1 or not len(factors):
        raise InputError(f"odds must be a number, or a list such as [1, 1.5, 2]; got {odds!r:.60}")
    for factor in factors:
        check_odds(factor)
    if not log.discrete_actions:
        raise InputError(
            f"sensitivity is about the odds of an action, and those of {log.source} are "
            "continuous. Group the amounts into a few levels, and read them as labels."
        )
    if log.state is None:
        raise InputError(
            f"sensitivity asks what the logger saw beyond the state, and {log.source} has no "
            'states. Name their columns: columns={"state": "NAME"}, or --column state=NAME.'
        )
    return [float(x) for x in factors]


def analyze(
    own: tuple[Analysis, Diagnostics],
    rival: tuple[Analysis, Diagnostics] | None,
    odds: list[float],
    *,
    persistent: bool,
    confidence: float,
) -> Sensitivity:
    analysis, fits = own[0], own[0].fits
    log, bootstrap, one_step = fits.log, fits.bootstrap(confidence), fits.log.max_length == 1
    if analysis.goes_beyond or analysis.clip is not None:
        raise InputError(
            "sensitivity is about episodes as logged, with weights that are not clipped"
        )
    sides, reasons = list[Side](), list[Reason]()
    for each in [own, rival] if rival else [own]:
        side, found = _side(*each, bootstrap, persistent=persistent and not one_step)
        reasons += [replace(x, of_baseline=bool(sides)) for x in found if x not in reasons]
        sides.append(side)
    table, breakdowns = pd.DataFrame({"odds": odds}), (math.nan, math.nan)
    if (verdict := _verdict.verdict_of(reasons)) != "unsupported":
        bounds = Confounding(sides[0], sides[1] if rival else None, bootstrap)
        table, breakdowns = bounds.table(odds), bounds.breakdowns()
        most = max(min(side.effective_size for side in sides) / _FEWEST_IN_A_TAIL - 1, 1)
        if max(*odds, breakdowns[0]) > most:
            reasons.append(Reason("beyond_the_tail", {"odds": most}))
            verdict = _verdict.verdict_of(reasons)
    said = [f"{x.problem} {x.next_step}" for x in reasons] + [_LOGGED] * (
        not analysis.probs_estimated
    )
    if verdict != "unsupported" and (table.difference_upper_limit < 0).any():
        said.append(_LOSS)
    if widened := [f"{x:g}" for x in odds if any(x in side.widened for side in sides)]:
        said.append(
            f"At odds of {', '.join(widened)}, a bound for a passing cause was too noisy, or no "
            "narrower, so that for a lasting cause stands in its place."
        )
    lasting = not one_step and not any(side.by_steps for side in sides)
    assert log.state_space is not None
    return Sensitivity(
        breakdown=breakdowns[0],
        breakdown_estimate=breakdowns[1],
        verdict=verdict,
        warnings=said,
        persistent=lasting,
        policy=analysis.name,
        compared_with=rival[0].name if rival else "the logged policy",
        confidence=confidence,
        _table=table.reindex(columns=COLUMNS),
        _calibrate=partial(calibrate, log, model=fits.behavior_model),
        _n_columns=len(log.state_space.columns),
        _one_step=one_step,
    )


def _side(
    analysis: Analysis, diagnostics: Diagnostics, bootstrap: ope.Bootstrap, *, persistent: bool
) -> tuple[Side, list[Reason]]:
    """The verdict takes the state for complete, since the bounds are about its not being so."""
    estimator = ESTIMATORS["dr" if analysis.values else "pdwis"]
    estimate = estimator._estimate(analysis)
    assert estimate is not None
    table = {estimator.name: Value.of(estimate, bootstrap)}
    side = Side(analysis, estimate, diagnostics.ess_when_paid, persistent=persistent)
    choice = headline_among([(estimator, estimate)], analysis, diagnostics, table, markov=True)
    # Its remedy, a model in place of the weights, is not open to these bounds.
    reasons = [
        Reason("no_followers", fatal=True) if x.code == "zero_weights" else x
        for x in choice.reasons
    ]
    if side.by_steps and diagnostics.history_effect > MAX_Z:
        reasons.append(Reason("lasting_cause", {"z": diagnostics.history_effect}))
    elif side.by_steps and analysis.log.max_length > 1:
        reasons.append(Reason("assumes_fresh"))
    return side, reasons
