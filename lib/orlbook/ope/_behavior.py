"""Estimating the logging policy when the log does not record its probabilities."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orlbook._limits import check_table
from orlbook._segments import ratio, sum_by
from orlbook.fitting import ActionDensity, Folds
from orlbook.logs import Log
from orlbook.ope._values import target_table
from orlbook.policies import DiscretePolicy, Policy, as_policy

_BINS, _CHECKED_ROWS = 10, 20_000
_RARE_ACTION, _RARE_DENSITY = 0.005, 0.005


@dataclass(frozen=True, eq=False)
class BehaviorFit:
    """Estimated logging probabilities.

    Attributes:
        log: The log with `behavior_prob` filled in. Each row's comes from other folds.
        calibration_error: How far held-out predictions are from what happened, beyond sampling
            noise, from 0 to 1. For discrete actions it is the share of predicted probability that
            is misplaced; for continuous ones, the largest gap between predicted and true quantiles.
        unsupported: The target's share of actions that the logging policy, as estimated, all but
            never takes: under 0.5% in probability, or less dense than 99.5% of logged actions.
            With discrete states, the share on actions never logged in their state.
    """

    log: Log
    calibration_error: float
    unsupported: float


def estimate_behavior(
    log: Log, target: Policy | Tensor, rng: np.random.Generator, *, n_folds: int = 5
) -> BehaviorFit:
    """Cross-fit pi_b(a|s): by counting for discrete states and actions, else with networks.

    The result is right only if the state holds everything that the logging policy looked at. No
    check on the log can confirm that.
    """
    folds, policy = Folds(log, n_folds, rng), as_policy(target)
    checked = torch.as_tensor(rng.permutation(log.n_steps)[:_CHECKED_ROWS], device=log.device)
    if log.is_tabular:
        return _by_counting(log, target_table(log, policy), folds, checked)
    state, rows = log.states()[0][checked], torch.arange(log.n_steps, device=log.device)
    with torch.no_grad():
        wanted = policy.probs(state) if isinstance(policy, DiscretePolicy) else None
        chosen = policy.sample(state, rng).to(log.action)
    density = ActionDensity(log, folds, rng, 0 if wanted is None else wanted.shape[1])
    log_probs = folds.held_out(density.log_prob, rows).to(log.reward)
    if wanted is not None:
        probs = folds.held_out(density.probs, checked)
        error = _misplaced(probs, log.action[checked])
        unsupported = (wanted * (probs < _RARE_ACTION)).sum(-1).mean()
    else:
        error = _quantile_gap(folds.held_out(density.quantiles, checked))
        with torch.no_grad():
            of_target = density.log_prob(checked, chosen).mean(0)
        unsupported = (of_target < log_probs[checked].quantile(_RARE_DENSITY)).double().mean()
    least = torch.finfo(log_probs.dtype).tiny
    fitted = replace(log, behavior_prob=log_probs.exp().clamp(min=least))
    return BehaviorFit(fitted, error, float(unsupported))


def _by_counting(log: Log, target: Tensor, folds: Folds, checked: Tensor) -> BehaviorFit:
    check_table("Counting the logged actions", folds.count * target.numel())
    state, fold = log.states()[0], folds.of_row.long()
    cell = (fold * len(target)).add_(state).mul_(target.shape[1]).add_(log.action)
    inside = torch.bincount(cell, minlength=folds.count * target.numel()).to(target)
    inside = inside.view(folds.count, *target.shape)
    counts = inside.sum(0)
    outside, totals = counts - inside, (counts - inside).sum(-1, keepdim=True)
    # Weights divide by this. With k of n rows, (n + 1) / (k + 1) is all but unbiased for 1 / p,
    # whereas n / k is too large on average, and the excess would compound over an episode.
    probs = ((outside + 1) / (totals + 1)).flatten()[cell]
    checked = checked[totals[fold[checked], state[checked], 0] > 0]
    predicted = ratio(outside, totals)[fold[checked], state[checked]]
    unsupported = counts.sum(-1) @ (target * (counts == 0)).sum(-1) / log.n_steps
    error = _misplaced(predicted, log.action[checked]) if len(checked) else 1.0
    return BehaviorFit(replace(log, behavior_prob=probs), error, float(unsupported))


def _misplaced(probs: Tensor, action: Tensor) -> float:
    """Bin every predicted probability, and compare each bin's total with the actions taken."""
    taken = torch.zeros_like(probs).scatter_(1, action[:, None], 1.0)
    bins = (probs * _BINS + 1e-9).long().clamp(max=_BINS - 1).flatten()
    gap = sum_by((taken - probs).flatten(), bins, _BINS).abs()
    noise = sum_by((probs * (1 - probs)).flatten(), bins, _BINS).sqrt()
    return float((gap - 2 * noise).clamp(min=0).sum() / (2 * len(action)))


def _quantile_gap(quantiles: Tensor) -> float:
    """The Kolmogorov distance from the uniform, less its 95% point, in the worst dimension."""
    n = len(quantiles)
    uniform = (torch.arange(n, device=quantiles.device) + 0.5) / n
    return max(float((quantiles.sort(0).values - uniform[:, None]).abs().max()) - 1.36 / n**0.5, 0)
