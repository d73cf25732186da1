"""The measurements on which a verdict rests."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.estimator import Estimator
from orlbook.fitting.networks import in_chunks
from orlbook.ope import ModelFit, Weights
from orlbook.ope.diagnostics import balance, variance
from orlbook.ope.diagnostics.assumptions import (
    broken_links,
    history_effect,
    paid_step,
    ruled_out,
    tail_index,
)
from orlbook.ope.diagnostics.balance import overlap_table
from orlbook.ope.diagnostics.support import holes_among_features, holes_in_counts
from orlbook.ope.diagnostics.variance import Pairing, drift, pairing, row_shares, unseen_shares
from orlbook.ope.values import target_table
from orlbook.ope.weights import log_ratios
from orlbook.policies import DiscretePolicy, Policy

_THIN_COUNT = 10
MAX_Z = 4.0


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
    trained_on: float = 0.0
    reward_tail: float = math.nan
    reward_drift: float = math.nan
    logger_drift: float = math.nan
    unseen_effect: float = math.nan
    scarce_mass: float = math.nan
    imbalance: float = math.nan
    imbalance_z: float = math.nan
    hidden_pattern: float = math.nan
    expected_count: float = math.nan
    understatement: float = math.nan
    variance_count: float = math.nan
    disagreement: float = math.nan


def diagnose(analysis: Analysis) -> Diagnostics:
    """All but the last four fields, which depend on the estimator that is chosen.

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
    found.reward_tail = variance.reward_tail(log.reward)
    found.reward_drift = drift(log, _surprises(analysis))
    if isinstance(analysis.policy, Policy):
        found.trained_on = analysis.policy.share_seen(analysis.fits.log)
    if analysis.behavior:
        found.scarce_mass = analysis.behavior.scarce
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
    ratios = log_ratios(log, analysis.target).exp_()
    found.mean_ratio, found.mean_ratio_error = _mean_and_error(ratios)
    if analysis.probs_estimated:
        _measure_estimated(found, analysis, ratios)
    elif log.discrete_actions:
        share, forced, unseen = unseen_shares(weights, ratios, analysis.gamma)
        if not found.unseen_effect >= (effect := _effect_of(unseen, analysis)):
            found.unseen_effect = effect
        if forced and not found.unsupported_risk >= (risk := -math.expm1(-forced)):
            found.unsupported_mass, found.unsupported_risk = share, risk


def _effect_of(decisions: float, analysis: Analysis) -> float:
    """What so many unknown decisions an episode could add, at two spreads of the return each."""
    log, gamma = analysis.log, analysis.gamma
    return decisions and 2 * decisions * float(log.returns(gamma).std(correction=0))


def _measure_estimated(found: Diagnostics, analysis: Analysis, ratios: torch.Tensor) -> None:
    log = analysis.log
    found.logger_drift = drift(log, ratios - 1)
    if not log.discrete_states:
        fit = analysis.fits.logging_policy(log)
        found.hidden_pattern = balance.hidden_pattern(log, fit, ratios, _surprises(analysis))
    if (table := analysis.balance) is not None and len(table):
        worst = table.iloc[int((table.after.abs() * (1 + 100 * (table.z.abs() > MAX_Z))).argmax())]
        found.imbalance, found.imbalance_z = abs(float(worst.after)), abs(float(worst.z))


def _surprises(analysis: Analysis) -> torch.Tensor:
    """[R], the critic's residuals if one was fitted, or else each reward less its step's mean."""
    if values := analysis.made("values"):
        return values.residuals(analysis.gamma)
    log = analysis.log
    means = log.layout.sum_by_step(log.layout.shaped(log.reward)) / torch.bincount(log.t)
    return means.index_select(0, log.t).neg_().add_(log.reward)


def pairing_of(estimator: Estimator, analysis: Analysis) -> Pairing | None:
    """What the spread of this estimator would be, had its weights met other surprises."""
    log, model = analysis.log, analysis.model
    if estimator.rests_on == "weights" and analysis.weights:
        shares = row_shares(analysis.weights, analysis.gamma)
    elif estimator.rests_on == "model" and model and analysis.values:
        shares = (model.visits / model.counts.clamp(min=1))[log.states()[0], log.action]
    else:
        return None
    return pairing(log, shares, _surprises(analysis))


def balance_tables(analysis: Analysis) -> dict[str, Any]:
    """For a report: `overlap` and `balance`, where probabilities were estimated."""
    if not (analysis.probs_estimated and analysis.log.discrete_actions):
        return {"balance": analysis.balance}
    fit = analysis.fits.logging_policy(analysis.log)
    return {"balance": analysis.balance, "overlap": overlap_table(analysis.log, fit)}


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
        wanted, closed = holes_in_counts(model.counts, visits), 0.0
    else:
        state = log.states()[0]
        discounts = log.discounted(torch.ones_like(log.reward), analysis.gamma)

        def wishes(rows: torch.Tensor) -> torch.Tensor:
            return discounts[None, rows] @ target.probs(state[rows]).to(discounts)

        rows = torch.arange(log.n_steps, device=log.device)
        visits = in_chunks(wishes, rows, dim=0).sum(0) / log.n_episodes
        lacking = torch.bincount(log.action, minlength=len(visits)) == 0
        wanted = closed = 0.0
        if not log.discrete_states:
            wanted, closed = holes_among_features(log, target, analysis.gamma)
    closed += float(visits[lacking].sum())
    found.unsupported_mass = min(closed / float(visits.sum()), 1.0)
    found.unsupported_risk = -math.expm1(-closed)
    found.unseen_effect = _effect_of(wanted, analysis)
