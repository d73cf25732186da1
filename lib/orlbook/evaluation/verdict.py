"""From diagnostics to a verdict. `benchmarks/interval_coverage.py` measures these thresholds."""

from collections.abc import Iterator, Sequence

from orlbook.evaluation.diagnostics import MAX_Z, Diagnostics
from orlbook.evaluation.reasons import Reason

MIN_ESS, HOPELESS_ESS = 30, 5
# So many episodes show what surprises are possible, and half the effective size will then do.
MANY_EPISODES = 100
MIN_VARIANCE_COUNT, MIN_DIFFERENCE_COUNT = 1.25, 2
MAX_THIN_MASS, HOPELESS_THIN_MASS = 0.02, 0.25
MAX_UNDERSTATEMENT, ENOUGH_EXPECTED = 2.0, 8
MAX_TAIL, ENOUGH_FOR_A_TAIL = 0.6, 30


def verdict_of(reasons: Sequence[Reason]) -> str:
    if any(reason.fatal for reason in reasons):
        return "unsupported"
    return "caution" if reasons else "reliable"


def about_the_log(d: Diagnostics, *, markov: bool) -> Iterator[Reason]:
    """What counts against every estimator."""
    if d.unsupported_risk >= 1e-3:
        yield Reason("no_support", {"share": d.unsupported_mass}, fatal=d.unsupported_risk >= 0.01)
    elif d.unfamiliar_mass >= 0.02:
        yield Reason("weak_support", {"share": d.unfamiliar_mass}, fatal=d.unfamiliar_mass >= 0.2)
    elif d.behavior_prob == "estimated" and d.scarce_mass >= 0.03:
        yield Reason("poor_overlap", {"share": d.scarce_mass})
    # A mean of 1 leaves a chance of at most 1 in 1,000 for such a value, whatever its spread.
    off = d.mean_ratio > 1000 or _is_off(d.mean_ratio, d.mean_ratio_error, 6, 0.01)
    explained = d.mean_ratio < 1 and (d.unsupported_risk >= 1e-3 or d.unfamiliar_mass >= 0.02)
    if d.behavior_prob == "logged" and off and not explained:
        code = "low_ratio" if d.mean_ratio < 1 else "high_ratio"
        yield Reason(code, {"mean": d.mean_ratio}, fatal=not 0.95 <= d.mean_ratio <= 2)
    if d.trained_on:
        yield Reason("trained_on_this_log", {"share": d.trained_on})
    if d.behavior_prob == "estimated" and d.logger_drift > 3 and d.reward_drift > 2:
        yield Reason("confounded_by_time", {"z": d.logger_drift})
    if d.broken_links > 0.01:
        yield Reason("broken_links", {"share": d.broken_links})
    if not d.returns_vary:
        yield Reason("constant_returns")
    if d.behavior_prob == "estimated" and not markov:
        yield Reason("estimated_probs")


def about_weights(d: Diagnostics, *, all_zero: bool) -> Iterator[Reason]:
    """What counts against an estimator that reweights whole histories."""
    needed = MIN_ESS // 2 if d.n_episodes >= MANY_EPISODES else MIN_ESS
    mean, error = d.mean_weight, d.mean_weight_error
    if all_zero:
        yield Reason("zero_weights", fatal=True)
    elif d.ess_when_paid < needed:
        numbers = {"ess": d.ess_when_paid, "n_episodes": d.n_episodes, "needed": needed}
        yield Reason("small_sample", numbers, fatal=d.ess_when_paid < HOPELESS_ESS)
    elif _is_off(mean, error, 6, 0.05) or _is_off(mean, error, 3, 0.5):
        yield Reason("mean_weight", {"mean": d.mean_weight})
    if d.behavior_prob == "estimated" and d.calibration_error > 0.05:
        yield Reason("miscalibrated", {"error": d.calibration_error})
    if d.imbalance > 0.1 and d.imbalance_z > MAX_Z:
        yield Reason("imbalance", {"size": d.imbalance})
    if abs(d.hidden_pattern) > 2:
        yield Reason("hidden_pattern", {"z": d.hidden_pattern})


def about_the_model(d: Diagnostics, *, critic: str, markov: bool) -> Iterator[Reason]:
    """What counts against an estimator that carries values, or mass, from state to state."""
    if d.fqe_converged is False:
        yield Reason("not_converged", fatal=True)
    if d.history_effect > MAX_Z:
        yield Reason("not_markov", {"z": d.history_effect}, fatal=True)
    if d.thin_mass > MAX_THIN_MASS:
        yield Reason("thin_counts", {"share": d.thin_mass}, fatal=d.thin_mass > HOPELESS_THIN_MASS)
    if critic != "counts":
        yield Reason(f"{critic}_bias")
    elif not markov:
        yield Reason("assumes_markov")


def about_the_ensemble(d: Diagnostics) -> Iterator[Reason]:
    if not d.unknown_mass <= MAX_THIN_MASS:
        hopeless = not d.unknown_mass <= HOPELESS_THIN_MASS
        yield Reason("leaves_the_log", {"share": d.unknown_mass}, fatal=hopeless)
    yield Reason("network_bias")


def about_the_interval(d: Diagnostics, interval: tuple[float, float] | None) -> Iterator[Reason]:
    units = "episodes" if d.n_groups is None else "groups"
    if interval is None:
        yield Reason("no_interval", {"units": units})
    elif d.variance_count < MIN_VARIANCE_COUNT:
        yield Reason("few_units", {"units": units, "count": d.variance_count})
    elif d.understatement > MAX_UNDERSTATEMENT and d.expected_count < ENOUGH_EXPECTED:
        yield Reason("lucky_draw", {"factor": d.understatement})
    elif d.reward_tail > MAX_TAIL and d.variance_count < ENOUGH_FOR_A_TAIL:
        yield Reason("heavy_tail", {"index": d.reward_tail})
    elif d.unseen_effect > (interval[1] - interval[0]) / 4:
        yield Reason("unseen_actions", {"effect": d.unseen_effect})
    if d.disagreement > MAX_Z:
        yield Reason("disagreement", {"z": d.disagreement})


def about_the_difference(d: Diagnostics, count: float) -> Iterator[Reason]:
    if count < MIN_DIFFERENCE_COUNT:
        units = "episodes" if d.n_groups is None else "groups"
        yield Reason("few_differences", {"units": units, "count": count})


def _is_off(mean: float, error: float, n_errors: float, least: float) -> bool:
    return abs(mean - 1) > max(n_errors * error, least)
