"""The measurements on which a verdict rests."""

import math
from dataclasses import dataclass

import torch

from orlbook.api._analysis import Analysis
from orlbook.fitting import in_chunks
from orlbook.ope import (
    ModelFit,
    Weights,
    broken_links,
    history_effect,
    log_ratios,
    paid_step,
    ruled_out,
    tail_index,
    target_table,
)
from orlbook.policies import DiscretePolicy

_THIN_COUNT = 10


@dataclass
class Diagnostics:
    """NaN, or None, where a measurement does not apply. `docs/evaluation.md` explains each."""

    n_episodes: int
    n_steps: int
    n_groups: int | None
    behavior_prob: str
    broken_links: float
    returns_vary: bool
    ess: float = math.nan
    ess_when_paid: float = math.nan
    mean_weight: float = math.nan
    mean_weight_error: float = math.nan
    max_weight: float = math.nan
    tail_index: float = math.nan
    mean_ratio: float = math.nan
    mean_ratio_error: float = math.nan
    unsupported_mass: float = math.nan
    unsupported_risk: float = math.nan
    unfamiliar_mass: float = math.nan
    thin_mass: float = math.nan
    unknown_mass: float = math.nan
    calibration_error: float = math.nan
    history_effect: float = math.nan
    fqe_converged: bool | None = None
    variance_count: float = math.nan
    disagreement: float = math.nan


def diagnose(analysis: Analysis) -> Diagnostics:
    """All but the last two fields, which depend on the estimator that is chosen.

    It comes after the estimates, and reports on whichever fits they needed.
    """
    log, returns = analysis.log, analysis.log.returns(analysis.gamma)
    found = Diagnostics(
        n_episodes=log.n_episodes,
        n_steps=log.n_steps,
        n_groups=None if log.group is None else len(log.group.unique()),
        behavior_prob="estimated" if analysis.probs_estimated else "logged",
        broken_links=broken_links(log),
        returns_vary=bool(returns.max() - returns.min() > 1e-9 * returns.abs().max()),
    )
    if analysis.behavior:
        found.unfamiliar_mass = analysis.behavior.unsupported
        found.calibration_error = analysis.behavior.calibration_error
    if analysis.model:
        _measure_model(found, analysis, analysis.model)
    if fqe := analysis.made("fqe"):
        found.fqe_converged = fqe.converged
    if simulated := analysis.made("simulated"):
        found.unknown_mass = simulated.unknown_mass
    _measure_support(found, analysis)
    if analysis.raw_weights:
        _measure_weights(found, analysis, analysis.raw_weights)
    return found


def _measure_weights(found: Diagnostics, analysis: Analysis, weights: Weights) -> None:
    log, step = weights.log, paid_step(weights, analysis.gamma)
    found.ess, found.tail_index = float(weights.ess()), tail_index(weights)
    found.ess_when_paid = float(weights.ess_by_step()[step])
    found.max_weight = float(weights.log_final.max().exp())
    paid = weights.log_w[torch.minimum(log.first + step, log.last)].exp()
    found.mean_weight, found.mean_weight_error = _mean_and_error(paid)
    found.mean_ratio, found.mean_ratio_error = _mean_and_error(
        log_ratios(log, analysis.target).exp_()
    )


def _mean_and_error(x: torch.Tensor) -> tuple[float, float]:
    return float(x.mean()), float(x.std(correction=0)) / len(x) ** 0.5


def _measure_model(found: Diagnostics, analysis: Analysis, model: ModelFit) -> None:
    assert analysis.target is not None
    log, total = analysis.log, model.visits.sum()
    found.fqe_converged = model.converged
    found.thin_mass = float(model.visits[model.counts < _THIN_COUNT].sum() / total)
    if analysis.probs_estimated:
        found.unfamiliar_mass = float(model.visits[model.counts == 0].sum() / total)
    q = model.q[0] if model.q.ndim == 3 else model.q
    v = (target_table(log, analysis.target) * q).sum(-1)
    found.history_effect = history_effect(
        log, v, q.shape[-1], gamma=analysis.gamma, horizon=analysis.horizon
    )


def _measure_support(found: Diagnostics, analysis: Analysis) -> None:
    """The target's share of decisions without support, and the chance of one in an episode."""
    log, target, model = analysis.log, analysis.target, analysis.model
    if not isinstance(target, DiscretePolicy):
        return
    if model:
        visits = model.visits
        lacking = ruled_out(log, model.counts, target_table(log, target))
    else:
        state = log.states()[0]
        discounts = log.discounted(torch.ones_like(log.reward), analysis.gamma)

        def wanted(rows: torch.Tensor) -> torch.Tensor:
            return discounts[None, rows] @ target.probs(state[rows]).to(discounts)

        rows = torch.arange(log.n_steps, device=log.device)
        visits = in_chunks(wanted, rows, dim=0).sum(0) / log.n_episodes
        lacking = torch.bincount(log.action, minlength=len(visits)) == 0
    found.unsupported_mass = float(visits[lacking].sum() / visits.sum())
    found.unsupported_risk = -math.expm1(-float(visits[lacking].sum()))
