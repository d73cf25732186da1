"""From diagnostics to a verdict. `benchmarks/interval_coverage.py` measures these thresholds."""

from collections.abc import Iterator, Sequence

from orlbook.api._diagnostics import Diagnostics
from orlbook.api._reasons import Reason

MIN_ESS, HOPELESS_ESS = 30, 5
MIN_VARIANCE_COUNT = 3
MAX_THIN_MASS, HOPELESS_THIN_MASS = 0.02, 0.25
MAX_Z = 4.0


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
    elif d.behavior_prob == "logged" and _is_off(d.mean_ratio, d.mean_ratio_error, 6, 0.01):
        code = "low_ratio" if d.mean_ratio < 1 else "high_ratio"
        yield Reason(code, {"mean": d.mean_ratio}, fatal=d.mean_ratio < 0.95)
    if d.broken_links > 0.01:
        yield Reason("broken_links", {"share": d.broken_links})
    if not d.returns_vary:
        yield Reason("constant_returns")
    if d.behavior_prob == "estimated" and not markov:
        yield Reason("estimated_probs")


def about_weights(d: Diagnostics, *, all_zero: bool) -> Iterator[Reason]:
    """What counts against an estimator that reweights whole histories."""
    if all_zero:
        yield Reason("zero_weights", fatal=True)
    elif d.ess_when_paid < MIN_ESS:
        numbers = {"ess": d.ess_when_paid, "n_episodes": d.n_episodes, "needed": MIN_ESS}
        yield Reason("small_sample", numbers, fatal=d.ess_when_paid < HOPELESS_ESS)
    elif _is_off(d.mean_weight, d.mean_weight_error, 3, 0.05):
        yield Reason("mean_weight", {"mean": d.mean_weight})
    if d.behavior_prob == "estimated" and d.calibration_error > 0.05:
        yield Reason("miscalibrated", {"error": d.calibration_error})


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


def about_the_interval(d: Diagnostics, *, has_interval: bool) -> Iterator[Reason]:
    units = "episodes" if d.n_groups is None else "groups"
    if not has_interval:
        yield Reason("no_interval", {"units": units})
    elif d.variance_count < MIN_VARIANCE_COUNT:
        yield Reason("few_units", {"units": units, "count": d.variance_count})
    if d.disagreement > MAX_Z:
        yield Reason("disagreement", {"z": d.disagreement})


def _is_off(mean: float, error: float, n_errors: float, least: float) -> bool:
    return abs(mean - 1) > max(n_errors * error, least)
