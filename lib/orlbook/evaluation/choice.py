"""Which estimate is the headline, what counts against it, and what else a reader should know."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from orlbook import ope
from orlbook.evaluation import verdict as _verdict
from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.diagnostics import Diagnostics, pairing_of
from orlbook.evaluation.estimator import Estimator
from orlbook.evaluation.estimators import ESTIMATORS, WITNESSES, preferred
from orlbook.evaluation.reasons import Reason
from orlbook.evaluation.text import Value
from orlbook.ope.diagnostics.assumptions import variance_count
from orlbook.ope.horizon import transitions_for

_SEVERITY = ("reliable", "caution", "unsupported")


@dataclass(frozen=True)
class Choice:
    estimator: Estimator
    diagnostics: Diagnostics
    reasons: list[Reason]

    @property
    def verdict(self) -> str:
        return _verdict.verdict_of(self.reasons)


def headline_among(
    estimates: list[tuple[Estimator, ope.Estimate]],
    analysis: Analysis,
    diagnostics: Diagnostics,
    table: Mapping[str, Value],
    *,
    markov: bool,
) -> Choice:
    """Reweighting assumes less, so it is kept unless the model earns a better verdict.

    The narrowest interval is no guide: it is too often the one that has missed something.
    """
    ranked, found = preferred([x for x, _ in estimates]), {x.name: e for x, e in estimates}
    by_weights = [x for x in ranked if x.rests_on == "weights"]
    by_model = [x for x in ranked if x.rests_on != "weights"]
    choices = [
        _judge(estimator, found[estimator.name], analysis, diagnostics, table, markov)
        for estimator in by_weights[:1] + by_model[:1]
    ]
    if len(choices) == 1:
        return choices[0]
    weighted, model = choices
    if not markov and _all_zero(analysis):
        return weighted
    if model.verdict == weighted.verdict == "unsupported":
        further = [x for x in model.reasons if x.fatal and x not in weighted.reasons]
        return replace(weighted, reasons=weighted.reasons + further)
    if model.verdict == weighted.verdict:
        few = diagnostics.ess_when_paid < _verdict.MIN_ESS
        counted = analysis.critic == "counts" and diagnostics.thin_mass <= _verdict.MAX_THIN_MASS
        return model if few and counted else weighted
    return min(choices, key=lambda choice: _SEVERITY.index(choice.verdict))


def _judge(
    estimator: Estimator,
    estimate: ope.Estimate,
    analysis: Analysis,
    diagnostics: Diagnostics,
    table: Mapping[str, Value],
    markov: bool,
) -> Choice:
    own, weighted = table[estimator.name], estimator.rests_on == "weights"
    rivals = [name for name, x in ESTIMATORS.items() if x.rests_on == "weights" and x != estimator]
    if not weighted:
        rivals = list(WITNESSES) if diagnostics.ess_when_paid >= _verdict.MIN_ESS else []
    gaps = [_distance(own, table[name]) for name in rivals if name in table]
    d = replace(
        diagnostics,
        variance_count=variance_count(analysis.log, estimate),
        disagreement=max((gap for gap in gaps if gap is not None), default=math.nan),
    )
    if (pairing := pairing_of(estimator, analysis)) and own.std_error is not None:
        d.expected_count = pairing.episodes
        d.understatement = pairing.std_error / max(
            own.std_error, 1e-12 * pairing.std_error or 1e-300
        )
    reasons = list(_verdict.about_the_log(d, markov=markov))
    if weighted:
        reasons += _verdict.about_weights(d, all_zero=_all_zero(analysis))
    if estimator.rests_on == "ensemble":
        reasons += _verdict.about_the_ensemble(d)
    elif not weighted or analysis.goes_beyond:
        reasons += _verdict.about_the_model(d, critic=analysis.critic, markov=markov)
    if own.value is None and not any(reason.fatal for reason in reasons):
        reasons.append(Reason("undefined", {"estimator": estimator.name}, fatal=True))
    if not any(reason.fatal for reason in reasons):
        reasons += _verdict.about_the_interval(d, own.interval)
        reasons += _biases(estimator, analysis)
    return Choice(estimator, d, sorted(reasons, key=lambda reason: not reason.fatal))


def _biases(estimator: Estimator, analysis: Analysis) -> Iterator[Reason]:
    """Those that follow from what the caller asked for."""
    if estimator.rests_on == "weights" and analysis.clip is not None:
        yield Reason("clipping_bias")
    if estimator == ESTIMATORS["dm"] and analysis.q is not None:
        yield Reason("fixed_q")
    if estimator.bias:
        yield Reason(estimator.bias, {"estimator": estimator.name})


def _all_zero(analysis: Analysis) -> bool:
    weights = analysis.raw_weights
    return weights is not None and bool(weights.log_final.isneginf().all())


def _distance(one: Value, other: Value) -> float | None:
    """The gap between two estimates, in their combined standard errors."""
    if one.value is None or other.value is None or one.std_error is None or other.std_error is None:
        return None
    rounding = 1e-6 * (abs(one.value) + abs(other.value)) or 1.0
    return abs(one.value - other.value) / max(math.hypot(one.std_error, other.std_error), rounding)


def notes_on(choice: Choice, analysis: Analysis, table: Mapping[str, Value]) -> list[str]:
    """What a reader should know, although it does not change the verdict."""
    d, notes = choice.diagnostics, list(analysis.notes)
    weighted = choice.estimator.rests_on == "weights"
    if analysis.probs_estimated and Reason("estimated_probs") not in choice.reasons:
        model = analysis.fits.logging_policy(analysis.log).name
        notes.append(
            f"The logging probabilities were estimated from the states ({model}, cross-fitted)."
        )
    if choice.verdict == "unsupported":
        return notes
    if d.reward_drift > _verdict.MAX_Z:
        notes.append(
            "The rewards change from the first episodes to the last. If those are in order of "
            "time, the value is a mean over the logged period, and today's may differ."
        )
    if not weighted or analysis.goes_beyond:
        ends = transitions_for(analysis.log, gamma=analysis.gamma, horizon=analysis.horizon)
        notes += ends.assumptions
    if not weighted and d.ess_when_paid < _verdict.MIN_ESS:
        notes.append(
            f"The effective sample size is only {d.ess_when_paid:.1f}, so do not trust the rows "
            "that use importance weights, nor their intervals."
        )
    if weighted and table.get("dm", Value()).value is not None:
        if d.fqe_converged is False:
            notes.append("Fitted Q evaluation did not converge, so ignore dm.")
        elif (_distance(table[choice.estimator.name], table["dm"]) or 0) > _verdict.MAX_Z:
            notes.append(
                "dm is far from the headline value, which does not rely on it. The critic is poor, "
                "or the state is not Markov."
            )
    return notes
