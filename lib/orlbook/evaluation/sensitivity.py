"""The bounds of `confounding` around an assessed policy, and the verdict on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
import torch

from orlbook import ope
from orlbook._utils.errors import InputError
from orlbook.confounding.bounds import COLUMNS, Bounds, Side
from orlbook.confounding.result import Sensitivity
from orlbook.evaluation.diagnostics import MAX_Z
from orlbook.evaluation.estimators import ESTIMATORS, apply
from orlbook.evaluation.nuisance import Evidence, is_small
from orlbook.evaluation.reasons import Reason, verdict_of
from orlbook.evaluation.verdict import MIN_ESS, Assessment, judge
from orlbook.ope.outcomes import Outcomes
from orlbook.ope.values import Values
from orlbook.reporting.text import Value

# A bound turns on the worst 1 / (1 + odds) of the episodes that follow the policy.
_FEWEST_IN_A_TAIL = 5


def bound(own: Assessment, baseline: Assessment | None) -> Sensitivity:
    evidence, nuisance, options = own.evidence, own.evidence.nuisance, own.evidence.options
    odds = options.sensitivity
    assert isinstance(odds, list)
    if evidence.candidate.goes_beyond or options.clip is not None:
        raise InputError(
            "sensitivity is about episodes as logged, with weights that are not clipped"
        )
    sides, reasons = list[Side](), list[Reason]()
    for each in [own, baseline] if baseline else [own]:
        side, found = _side(each)
        reasons += [replace(x, of_baseline=bool(sides)) for x in found if x not in reasons]
        sides.append(side)
    table, breakdowns = pd.DataFrame({"odds": odds}, columns=COLUMNS, dtype=float), (math.nan,) * 2
    if verdict_of(reasons) != "unsupported":
        bounds = Bounds(sides[0], sides[1] if baseline else None, nuisance.bootstrap)
        table, breakdowns = bounds.table(odds)[COLUMNS], bounds.breakdowns()
        most = max(MIN_ESS * min(side.spare for side in sides) / _FEWEST_IN_A_TAIL - 1, 1)
        if max(*odds, breakdowns[0]) > most:
            reasons.append(Reason("beyond_the_tail", {"odds": most}))
    return Sensitivity(
        breakdown=breakdowns[0],
        breakdown_estimate=breakdowns[1],
        verdict=verdict_of(reasons),
        warnings=[*map(str, reasons), *_notes(evidence, table, sides)],
        persistent=not evidence.is_one_step and not any(side.values for side in sides),
        policy=evidence.candidate.name,
        compared_with=baseline.evidence.candidate.name if baseline else "the logged policy",
        confidence=options.confidence,
        table=table,
        log=nuisance.log,
        behavior_model=options.behavior_model,
    )


def _side(assessed: Assessment) -> tuple[Side, list[Reason]]:
    e, d = assessed.evidence, assessed.diagnostics
    estimator = ESTIMATORS["dr" if e.values else "pdwis"]
    estimate = apply(estimator, e)
    assert estimate is not None and e.weights is not None
    values = None if e.options.persistent and not e.is_one_step else e.values
    spread = partial(Outcomes, rng=e.rng("spread"), gamma=0, model=e.options.value_model)
    side = Side(
        estimate=estimate,
        weights=e.weights,
        target=e.target,
        gamma=e.gamma,
        values=values,
        pooled=values and _pooled(e),
        spread=spread if is_small(e.log) else None,
        spare=d.ess_when_paid / MIN_ESS,
    )
    table = {estimator.name: Value.of(estimate, e.nuisance.bootstrap)}
    # The bounds are what allows for confounding. No model can stand in for their weights.
    reasons = [
        Reason("no_followers", fatal=True) if x.code == "zero_weights" else x
        for x in judge([(estimator, estimate)], e, d, table).reasons
        if x.code != "estimated_probs"
    ]
    if values and d.history_effect > MAX_Z:
        reasons.append(Reason("lasting_cause", {"z": d.history_effect}))
    elif values and not e.is_one_step:
        reasons.append(Reason("assumes_fresh"))
    return side, reasons


def _pooled(e: Evidence) -> Values | None:
    """Counts from all the folds, since values that differ by fold would look like chance."""
    if e.is_one_step or e.critic != "counts" or e.q is not None:
        return e.values
    assert e.model is not None and e.target is not None
    if (q := e.model.q).ndim == 3:
        q = torch.nn.functional.pad(q, (0, 0, 0, 0, 0, e.log.max_length - len(q)))
    return ope.table_values(e.log, e.target, q)


def _notes(evidence: Evidence, table: pd.DataFrame, sides: Sequence[Side]) -> Iterator[str]:
    if not evidence.probs_estimated:
        yield (
            "The odds ratios are relative to the logged propensities. If the actions were really "
            "drawn with those, the true one is 1, whatever the behavior policy saw."
        )
    if (table.difference_upper_limit < 0).any():
        yield "A loss is shown, at the odds where the upper limit of the difference is negative."
    if widened := [f"{x:g}" for x in table.odds if any(x in side.widened for side in sides)]:
        yield (
            f"At odds of {', '.join(widened)}, a bound for a memoryless confounder was too noisy, "
            "or no narrower, so that for a lasting one stands in its place."
        )
