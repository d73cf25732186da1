"""From diagnostics to a verdict. `benchmarks/interval_coverage.py` measures these thresholds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from orlbook.api._diagnostics import Diagnostics

MIN_ESS, HOPELESS_ESS = 30, 5
MIN_VARIANCE_COUNT = 3
MAX_THIN_MASS, HOPELESS_THIN_MASS = 0.02, 0.25
MAX_Z = 4.0

_CLOSER = "Evaluate a policy closer to the logged one, or log more episodes."
_EXPLORE = "Keep the policy to actions that the log has tried, or log those actions."


@dataclass(frozen=True)
class Reason:
    """Why an estimate is less than reliable. A fatal reason leaves no headline value."""

    problem: str
    next_step: str
    fatal: bool = False


_NEURAL = Reason(
    "The value rests on a neural network, and the interval leaves out its bias.",
    "Confirm it with a stochastic policy close to the logged one, or with a live trial.",
)


def verdict_of(reasons: list[Reason]) -> str:
    if any(reason.fatal for reason in reasons):
        return "unsupported"
    return "caution" if reasons else "reliable"


def about_the_log(d: Diagnostics, *, markov: bool) -> Iterator[Reason]:
    """What counts against every estimator."""
    if d.unsupported_risk >= 1e-3:
        yield Reason(
            f"The policy takes actions without support: {_percent(d.unsupported_mass)} of its "
            "decisions go to actions that were never logged where it takes them.",
            _EXPLORE,
            fatal=d.unsupported_risk >= 0.01,
        )
    elif d.unfamiliar_mass >= 0.02:
        yield Reason(
            f"The policy has weak support: {_percent(d.unfamiliar_mass)} of its decisions go to "
            "actions that the logging policy, as estimated, all but never takes.",
            _EXPLORE,
            fatal=d.unfamiliar_mass >= 0.2,
        )
    elif d.behavior_prob == "logged" and _is_off(d.mean_ratio, d.mean_ratio_error, 6, 0.01):
        low = d.mean_ratio < 1
        yield Reason(
            f"The ratio of the two policies' probabilities averages {d.mean_ratio:.3g}, and should "
            "average 1. Either the logged probabilities are wrong"
            + (
                ", or the policy takes actions without support." if low else " or the policy's are."
            ),
            "Check that 'behavior_prob' is the probability of the logged action. " + _EXPLORE * low,
            fatal=d.mean_ratio < 0.95,
        )
    if d.broken_links > 0.01:
        yield Reason(
            f"In {_percent(d.broken_links)} of rows, 'next_state' is not the state of the next "
            "row, so steps may be missing or out of order.",
            "Check the 'episode' and 't' columns.",
        )
    if not d.returns_vary:
        yield Reason(
            "Every logged episode has the same return, so the log cannot show a rarer outcome.",
            "If other outcomes are possible, log more episodes.",
        )
    if d.behavior_prob == "estimated" and not markov:
        yield Reason(
            "The logging probabilities were estimated from the states. That is sound only if the "
            "state holds everything that the logging policy looked at, which no log can confirm.",
            "Log the probabilities or, if you know the state to be complete, pass --markov.",
        )


def about_weights(d: Diagnostics) -> Iterator[Reason]:
    """What counts against an estimator that reweights whole histories."""
    if math.isnan(d.ess):
        yield Reason(
            "No logged episode follows the policy to its end: every importance weight is zero.",
            "Use shorter episodes or a softer policy; or, if the state is Markov, pass --markov.",
            fatal=True,
        )
    elif d.ess_when_paid < MIN_ESS:
        yield Reason(
            f"The effective sample size is {d.ess_when_paid:.1f} of {d.n_episodes:,} episodes, "
            f"and an interval needs about {MIN_ESS}.",
            _CLOSER,
            fatal=d.ess_when_paid < HOPELESS_ESS,
        )
    elif _is_off(d.mean_weight, d.mean_weight_error, 3, 0.05):
        yield Reason(
            f"The weights average {d.mean_weight:.3g} where they should average 1, so the log "
            "does not represent the episodes that the policy would have.",
            _CLOSER,
        )
    if d.behavior_prob == "estimated" and d.calibration_error > 0.05:
        yield Reason(
            "The estimated logging probabilities are poorly calibrated "
            f"(error {_percent(d.calibration_error)}).",
            "Log the probabilities, or log more episodes.",
        )


def about_the_model(d: Diagnostics, *, markov: bool) -> Iterator[Reason]:
    """What counts against an estimator that carries values, or mass, from state to state."""
    if d.fqe_converged is False:
        yield Reason(
            "Fitted Q evaluation did not converge.",
            "Lower gamma or, for networks, raise --steps.",
            fatal=True,
        )
    if d.history_effect > MAX_Z:
        yield Reason(
            "The state is not Markov: given the state and the action, outcomes still depend on "
            f"the past (z = {d.history_effect:.1f}).",
            "Add what is missing to the state, or use shorter episodes.",
            fatal=True,
        )
    if d.thin_mass > MAX_THIN_MASS:
        yield Reason(
            f"{_percent(d.thin_mass)} of the policy's decisions fall on states and actions that "
            "were logged fewer than ten times.",
            "Merge similar states, or log more episodes.",
            fatal=d.thin_mass > HOPELESS_THIN_MASS,
        )
    if math.isnan(d.thin_mass):
        yield _NEURAL
    elif not markov:
        yield Reason(
            "The value rests on a fitted model, which is right only if the state is Markov.",
            "If the state holds all that matters for the future, pass --markov.",
        )


def about_the_ensemble(d: Diagnostics) -> Iterator[Reason]:
    if not d.unknown_mass <= MAX_THIN_MASS:
        yield Reason(
            f"In the model, {_percent(d.unknown_mass)} of the policy's steps leave what the log "
            "has shown: the ensemble's members disagree there.",
            _CLOSER,
            fatal=not d.unknown_mass <= HOPELESS_THIN_MASS,
        )
    yield _NEURAL


def about_the_interval(d: Diagnostics, *, has_interval: bool) -> Iterator[Reason]:
    units = "episodes" if d.n_groups is None else "groups"
    if not has_interval:
        yield Reason("No interval could be formed for this estimate.", f"Log more {units}.")
    elif d.variance_count < MIN_VARIANCE_COUNT:
        yield Reason(
            f"One or two {units} make up most of the variance, so the interval may be too narrow.",
            f"Log more {units}, or declare --reward-range for a bound that holds regardless.",
        )
    if d.disagreement > MAX_Z:
        yield Reason(
            f"Estimators that should agree are {d.disagreement:.1f} standard errors apart.",
            "Check the logged probabilities. " + _CLOSER,
        )


def about_the_method(name: str, *, fixed_q: bool, clipped: bool) -> Iterator[Reason]:
    """Biases that follow from what the caller asked for."""
    if name == "cop_td":
        problem = "COP-TD values the policy started from the log's states, not from its starts."
    elif name in ("forward_sampled", "dualdice", "gendice"):
        problem = f"The interval of {name} leaves out any bias from unfinished optimization."
    elif name == "dm" and fixed_q:
        problem = "The value is read off the given q, and the interval leaves out its error."
    elif name == "magic" or clipped:
        problem = (
            f"{'Clipping' if clipped else 'MAGIC'} accepts a bias that the interval leaves out."
        )
    else:
        return
    yield Reason(problem, "Compare it with the default estimators.")


def _is_off(mean: float, error: float, n_errors: float, least: float) -> bool:
    return abs(mean - 1) > max(n_errors * error, least)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"
