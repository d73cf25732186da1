"""The built-in estimators, in one table, and the choice among them."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from orlbook import ope
from orlbook._utils.errors import InputError, suggest
from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.estimator import Estimator

_Function = Callable[[Analysis], ope.Estimate | None]


def _weighted(estimator: Callable[..., ope.Estimate]) -> _Function:
    return lambda a: estimator(a.weights, gamma=a.gamma)


def _hybrid(estimator: Callable[..., ope.Estimate]) -> _Function:
    return lambda a: estimator(a.weights, a.values, gamma=a.gamma)


def _mrdr(a: Analysis) -> ope.Estimate:
    assert a.weights and a.target
    values = ope.cross_fit_mrdr(a.weights, a.target, a.rng("folds"), gamma=a.gamma)
    return ope.doubly_robust(a.weights, values, gamma=a.gamma)


def _magic(a: Analysis) -> ope.Estimate:
    """MAGIC leans on the critic itself, so it gets one without the bias of shrinkage."""
    assert a.weights and a.target and a.values
    values = a.values
    if a.critic == "counts" and a.q is None:
        options: dict[str, Any] = {"gamma": a.gamma, "horizon": a.horizon, "shrinkage": 0}
        values = ope.cross_fit_model(a.log, a.target, a.rng("folds"), **options)
    return ope.magic(a.weights, values, gamma=a.gamma)


def _direct(a: Analysis) -> ope.Estimate | None:
    if a.q is not None and a.values:
        return ope.direct_method(a.values)
    fit = a.fqe or a.model
    return fit.estimate if fit else None


def _forward(a: Analysis) -> ope.Estimate:
    assert a.target
    log = a.log_with_probs
    if not log.is_tabular:
        raise InputError("forward needs discrete states and actions; try forward_sampled.")
    if a.horizon == "episode":
        return ope.marginal_is(log, a.target, gamma=a.gamma)
    ratios = ope.solve_forward(log, a.target, gamma=a.gamma)
    return ope.ratio_estimate(log, ratios, gamma=a.gamma, values=a.values)


def _learned(
    name: str, learn: Callable[..., Tensor], description: str, *needs: str, restart: bool = False
) -> Estimator:
    def function(a: Analysis) -> ope.Estimate:
        log, options = a.log_with_probs, {"steps": a.steps} if a.steps else {}
        ratios = learn(log, a.target, a.rng(name), gamma=a.gamma, **options)
        return ope.ratio_estimate(log, ratios, gamma=a.gamma, values=None if restart else a.values)

    estimand, bias = ("restart", "other_start") if restart else ("infinite", "optimization_bias")
    return _row(name, function, description, estimand, ("policy", *needs), "model", bias)


def _row(
    name: str,
    function: _Function,
    description: str,
    estimand: str = "episode",
    needs: tuple[str, ...] = ("weights",),
    rests_on: str = "weights",
    bias: str | None = None,
) -> Estimator:
    about: dict[str, Any] = {"estimand": estimand, "needs": needs, "rests_on": rests_on}
    return Estimator(name, function, description=description, bias=bias, **about)


_POLICY, _PAIR, _ALL = ("policy",), ("policy", "weights"), ("policy", "weights", "critic")
# In order of preference. Weights need no Markov state; a model, no long products.
_TABLE = (
    _row("wdr", _hybrid(ope.weighted_dr), "weighted doubly robust", "either", _ALL),
    _row("pdwis", _weighted(ope.per_decision_wis), "per-decision, weighted"),
    _row("dr", _hybrid(ope.doubly_robust), "doubly robust", "either", _ALL),
    _row("mrdr", _mrdr, "more robust doubly robust", "episode", _PAIR),
    _row("wis", _weighted(ope.weighted_is), "weighted importance sampling"),
    _row("pdis", _weighted(ope.per_decision_is), "per-decision importance sampling"),
    _row("is", _weighted(ope.ordinary_is), "importance sampling"),
    _row("magic", _magic, "blend of dm and wdr", "either", _ALL, bias="blending_bias"),
    _row("dm", _direct, "direct method", "either", _POLICY, "model"),
    _row(
        "ensemble",
        lambda a: a.simulated.estimate,
        "rollouts in a fitted ensemble",
        "either",
        _POLICY,
        "ensemble",
    ),
    _row("forward", _forward, "forward equation, solved", "either", _PAIR, "model"),
    _learned("forward_sampled", ope.sampled_forward, "forward equation, sampled", "weights"),
    _learned("cop_td", ope.cop_td, "discounted COP-TD", "weights", restart=True),
    _learned("dualdice", ope.dual_dice, "DualDICE"),
    _learned("gendice", ope.gen_dice, "GenDICE"),
)
ESTIMATORS = {estimator.name: estimator for estimator in _TABLE}
USUAL = ("is", "wis", "pdis", "pdwis", "dm", "dr", "wdr")
# Those that stay steady enough to hold a model to account.
WITNESSES = ("wdr", "pdwis")


def preferred(estimators: Sequence[Estimator]) -> list[Estimator]:
    """In the order of the table, with a user's own last."""
    return sorted(estimators, key=lambda x: _TABLE.index(x) if x in _TABLE else len(_TABLE))


def choose(
    wanted: Sequence[str | Estimator] | str | Estimator | None, a: Analysis
) -> list[Estimator]:
    """The estimators of one table. All of them must have the same estimand."""
    if wanted is None:
        return [x for name in USUAL if not _values_too_little(x := ESTIMATORS[name], a)]
    chosen: dict[str, Estimator] = {}
    for estimator in map(_look_up, [wanted] if isinstance(wanted, str | Estimator) else wanted):
        if chosen.setdefault(estimator.name, estimator) != estimator:
            raise InputError(f"two estimators are called {estimator.name!r}")
        _check(estimator, a)
    if not chosen:
        raise InputError("estimators must name at least one")
    restarting = [name for name, x in chosen.items() if x.estimand == "restart"]
    if 0 < len(restarting) < len(chosen):
        raise InputError(
            f"{restarting[0]} values the policy started from the log's own states, which is "
            "another estimand than that of the others. Ask for it alone."
        )
    return list(chosen.values())


def _look_up(name: Any) -> Estimator:
    if isinstance(name, Estimator):
        if ESTIMATORS.get(name.name, name) != name or name.name == "behavior":
            raise InputError(f"{name.name!r} is taken: give your estimator another name")
        return name
    if not isinstance(name, str):
        raise InputError(f"an estimator is a name or an orlbook.Estimator, got {name!r}")
    if name not in ESTIMATORS:
        raise InputError(f"there is no estimator {name!r}. {suggest(name, ESTIMATORS)}")
    return ESTIMATORS[name]


def _values_too_little(estimator: Estimator, a: Analysis) -> bool:
    return estimator.estimand == "episode" and a.goes_beyond


def _check(estimator: Estimator, a: Analysis) -> None:
    name, endless = estimator.name, estimator.estimand in ("infinite", "restart")
    if _values_too_little(estimator, a):
        raise InputError(
            f"{name} values an episode as logged, and these episodes are cut short, so it "
            "cannot share a table with horizon='infinite'."
        )
    if endless and a.horizon == "episode" and (a.is_cut or a.gamma == 1):
        raise InputError(
            f"{name} estimates the discounted value over an infinite horizon. Ask for that "
            "with horizon='infinite' (--horizon infinite) and a gamma below 1."
        )
    if a.target is None and ("policy" in estimator.needs or "critic" in estimator.needs):
        raise InputError(f"{name} needs a policy: 'target_prob' alone is not enough.")
    if "weights" in estimator.needs and a.is_point_mass:
        raise InputError(f"{name} needs a density, and a deterministic policy has none.")
