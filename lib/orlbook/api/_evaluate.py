"""What a policy is worth, and whether to believe it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from orlbook import ope
from orlbook._errors import InputError
from orlbook.api import _verdict
from orlbook.api._analysis import HYBRID, LEARNED, WEIGHTED, Analysis
from orlbook.api._diagnostics import Diagnostics, diagnose
from orlbook.api._report import Report, Value
from orlbook.api._verdict import Reason
from orlbook.fitting import resolve_device
from orlbook.logs import LogLike, read_log
from orlbook.ope import variance_count

# In order of preference. The first group needs no Markov state; the second, no long products.
_BY_WEIGHTS = ("wdr", "pdwis", "dr", "mrdr", "wis", "pdis", "is", "magic")
_BY_MODEL = ("dm", "ensemble", "forward", *LEARNED)
_SEVERITY = ("reliable", "caution", "unsupported")


def evaluate(
    log: LogLike,
    policy: Any = None,
    *,
    gamma: float,
    estimators: Sequence[str] | None = None,
    q: Any = None,
    horizon: str = "episode",
    markov: bool = False,
    stochastic: bool = False,
    reward_range: tuple[float, float] | None = None,
    confidence: float = 0.95,
    clip: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Report:
    """Estimate the expected discounted return of `policy` from a log, with a verdict.

    Args:
        log: A `Log`, or anything that `read_log` reads under the usual column names.
        policy: An [S, A] array; a table with the columns `state`, `action` and `prob`, or its path;
            a function from a NumPy batch of states to probabilities (for continuous actions, to
            actions); or a `Policy`, such as a trained one. None uses the log's `target_prob`.
        estimators: By default `is`, `wis`, `pdis`, `pdwis`, `dm`, `dr` and `wdr`. Also `magic`,
            `mrdr`, `forward`, `forward_sampled`, `cop_td`, `dualdice`, `gendice` and, for vector
            states, `ensemble`.
        q: A fixed [S, A] or [H, S, A] table for `dm`, `dr` and `wdr`, not fitted on this log.
            Without it Q-hat is cross-fitted.
        horizon: `episode` values an episode as the log delimits it. `infinite` goes on past time
            limits.
        markov: Your word that the state holds all that matters for the future, and all that the
            logging policy looked at. Only then can a fitted model, or estimated probabilities, be
            called reliable.
        stochastic: Value a trained policy's sampled actions, rather than those of `act`.
        reward_range: The least and greatest possible reward of one step. Adds a lower bound that
            holds at any sample size.
        clip: A cap on the importance weights.
        steps: Gradient steps for neural FQE, the ensemble and the learned ratios.
        seed: For folds, resamples and networks.
    """
    analysis = Analysis(
        read_log(log).to(resolve_device(device)),
        policy,
        gamma=gamma,
        horizon=horizon,
        q=q,
        stochastic=stochastic,
        clip=clip,
        steps=steps,
        seed=seed,
    )
    bootstrap = ope.Bootstrap(analysis.log, analysis.rng("bootstrap"), confidence=confidence)
    bound = _lower_bound(analysis, reward_range, confidence)
    names = analysis.choose(estimators)
    diagnostics = diagnose(analysis, names)
    estimates = {name: e for name in names if (e := analysis.estimate(name)) is not None}
    if not estimates:
        raise InputError(f"{', '.join(names)} cannot be computed from {analysis.log.source}.")
    table = {name: _value(estimates.get(name), bootstrap) for name in names}
    choice = _choose(analysis, diagnostics, estimates, table, markov)

    headline = None if choice.verdict == "unsupported" else estimates[choice.name]
    comparable = not (horizon == "infinite" and analysis.is_cut)
    logged = ope.Estimate.of_mean(analysis.log.returns(gamma)) if comparable else None
    return Report(
        verdict=choice.verdict,
        estimator=choice.name if headline else None,
        estimates=table,
        behavior=_value(logged, bootstrap),
        difference=_value(headline - logged if headline and logged else None, bootstrap),
        lower_bound=bound,
        diagnostics=asdict(choice.diagnostics),
        reasons=[(reason.problem, reason.next_step.strip()) for reason in choice.reasons],
        notes=_notes(analysis, choice, table),
        source=analysis.log.source,
        gamma=gamma,
        horizon=horizon,
        confidence=confidence,
        deployment=analysis.deployment,
        _headline=headline,
        _ess_by_step=_ess_by_step(analysis),
    )


@dataclass(frozen=True)
class _Choice:
    name: str
    diagnostics: Diagnostics
    reasons: list[Reason]

    @property
    def verdict(self) -> str:
        return _verdict.verdict_of(self.reasons)


def _choose(
    analysis: Analysis,
    diagnostics: Diagnostics,
    estimates: Mapping[str, ope.Estimate],
    table: Mapping[str, Value],
    markov: bool,
) -> _Choice:
    """Reweighting assumes less, so it is kept unless the model earns a better verdict.

    The narrowest interval is no guide: it is too often the one that has missed something.
    """
    by_weights = [name for name in _BY_WEIGHTS if name in estimates]
    by_model = [name for name in _BY_MODEL if name in estimates]
    choices = [
        _judge(name, analysis, diagnostics, estimates[name], table, markov)
        for name in by_weights[:1] + by_model[:1]
    ]
    if len(choices) == 1:
        return choices[0]
    weighted, model = choices
    if not markov and math.isnan(diagnostics.ess):
        return weighted
    if model.verdict == weighted.verdict == "unsupported":
        return replace(weighted, reasons=list(dict.fromkeys(weighted.reasons + model.reasons)))
    if model.verdict == weighted.verdict:
        few = diagnostics.ess_when_paid < _verdict.MIN_ESS
        return model if few and diagnostics.thin_mass <= _verdict.MAX_THIN_MASS else weighted
    return min(choices, key=lambda choice: _SEVERITY.index(choice.verdict))


def _judge(
    name: str,
    analysis: Analysis,
    diagnostics: Diagnostics,
    estimate: ope.Estimate,
    table: Mapping[str, Value],
    markov: bool,
) -> _Choice:
    weighted = name in _BY_WEIGHTS
    rivals = [n for n in table if n != name and (n in WEIGHTED or n in HYBRID)] if weighted else []
    if not weighted and diagnostics.ess_when_paid >= _verdict.MIN_ESS:
        rivals = [n for n in ("wdr", "pdwis") if n in table]
    gaps = [gap for n in rivals if math.isfinite(gap := _distance(table[name], table[n]))]
    d = replace(
        diagnostics,
        variance_count=variance_count(analysis.log, estimate),
        disagreement=max(gaps, default=math.nan),
    )
    reasons = list(_verdict.about_the_log(d, markov=markov))
    if weighted:
        reasons += _verdict.about_weights(d)
    if name == "ensemble":
        reasons += _verdict.about_the_ensemble(d)
    elif not weighted or (analysis.horizon == "infinite" and analysis.is_cut):
        reasons += _verdict.about_the_model(d, markov=markov)
    if table[name].value is None and not any(reason.fatal for reason in reasons):
        reasons.append(Reason(f"{name} is undefined on this log.", "Try the others.", fatal=True))
    if not any(reason.fatal for reason in reasons):
        reasons += _verdict.about_the_interval(d, has_interval=table[name].interval is not None)
        reasons += _verdict.about_the_method(
            name, fixed_q=analysis.q is not None, clipped=weighted and analysis.clip is not None
        )
    return _Choice(name, d, sorted(reasons, key=lambda reason: not reason.fatal))


def _value(estimate: ope.Estimate | None, bootstrap: ope.Bootstrap) -> Value:
    if estimate is None or not estimate.value.isfinite():
        return Value()
    interval = bootstrap.interval(estimate)
    return Value(float(estimate.value), interval, interval and bootstrap.std_error(estimate))


def _distance(one: Value, other: Value) -> float:
    """The gap between two estimates, in their combined standard errors."""
    if one.value is None or other.value is None or one.std_error is None or other.std_error is None:
        return math.nan
    rounding = 1e-6 * (abs(one.value) + abs(other.value)) or 1.0
    return abs(one.value - other.value) / max(math.hypot(one.std_error, other.std_error), rounding)


def _lower_bound(
    analysis: Analysis, reward_range: tuple[float, float] | None, confidence: float
) -> float | None:
    if reward_range is None:
        return None
    beyond_the_log = analysis.horizon == "infinite" and analysis.is_cut
    if analysis.probs_estimated or analysis.weights is None or beyond_the_log:
        analysis.notes.append(
            "There is no lower bound: its guarantee needs logged probabilities, a policy with a "
            "probability for each action, and the horizon of the logged episodes."
        )
        return None
    return ope.lower_bound(
        analysis.weights,
        analysis.rng("bound"),
        gamma=analysis.gamma,
        reward_range=reward_range,
        confidence=confidence,
    )


def _notes(analysis: Analysis, choice: _Choice, table: Mapping[str, Value]) -> list[str]:
    """What a reader should know, although it does not change the verdict."""
    d, notes = choice.diagnostics, list(analysis.notes)
    if analysis.probs_estimated and not any("were estimated" in r.problem for r in choice.reasons):
        notes.append(
            "The logging probabilities were estimated from the states, with cross-fitting."
        )
    if choice.verdict == "unsupported":
        return notes
    if choice.name in _BY_MODEL and d.ess_when_paid < _verdict.MIN_ESS:
        notes.append(
            f"The effective sample size is only {d.ess_when_paid:.1f}, so do not trust the rows "
            "that use importance weights, nor their intervals."
        )
    if choice.name in _BY_WEIGHTS and table.get("dm", Value()).value is not None:
        if d.fqe_converged is False:
            notes.append("Fitted Q evaluation did not converge, so ignore dm.")
        elif _distance(table[choice.name], table["dm"]) > _verdict.MAX_Z:
            notes.append(
                "dm is far from the headline value, which does not rely on it. The critic is poor, "
                "or the state is not Markov."
            )
    return notes


def _ess_by_step(analysis: Analysis) -> list[float]:
    weights = analysis.raw_weights
    return weights.ess_by_step().nan_to_num(0).tolist() if weights else []
