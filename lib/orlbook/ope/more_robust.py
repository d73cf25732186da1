"""More robust doubly robust (Farajtabar, Chow and Ghavamzadeh, 2018)."""

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_table
from orlbook.fitting import least_squares
from orlbook.fitting.folds import Folds
from orlbook.ope.importance import per_decision_is
from orlbook.ope.values import Values, target_table
from orlbook.ope.weights import Weights
from orlbook.policies import Policy


def mrdr(
    weights: Weights,
    target: Policy | Tensor,
    *,
    gamma: float,
    features: Tensor | None = None,
    ridge: float = 1e-3,
) -> Tensor:
    """The [S, A] table Q-hat = phi^T theta that minimizes the variance of DR on this log.

    An episode's DR estimate is its PDIS estimate minus x^T theta, where
    x = sum_t gamma^t [w_t phi(s_t, a_t) - w_{t-1} E_{a ~ pi_e} phi(s_t, a)] has mean zero. So the
    best theta is the regression of PDIS on x. The result need not resemble the target's Q.

    The paper minimizes an expansion of this variance that needs the behavior policy's probability
    of every action. The sample variance used here needs only the logged one.

    Args:
        weights: From `importance_weights`.
        target: A policy or an [S, A] table.
        gamma: The discount.
        features: [S, A, d]; by default one per pair.
        ridge: Relative to the mean variance of the entries of x.

    Returns:
        [S, A], Q-hat.

    Raises:
        InputError: If the log is not tabular, or its regression would be too large.
    """
    features, x, y = _regression(weights, target, gamma, features)
    return features @ _slope(x, y, ridge)


def cross_fit_mrdr(
    weights: Weights,
    target: Policy | Tensor,
    rng: np.random.Generator,
    *,
    gamma: float,
    features: Tensor | None = None,
    ridge: float = 1e-3,
    n_folds: int = 5,
) -> Values:
    """`mrdr` fitted on the other folds of each row. `doubly_robust` of these values is MRDR.

    Args:
        weights: From `importance_weights`.
        target: A policy or an [S, A] table.
        rng: For the folds.
        gamma: The discount.
        features: As in `mrdr`.
        ridge: As in `mrdr`.
        n_folds: Each row is scored by a fit outside its own fold.

    Returns:
        The values on each row.

    Raises:
        InputError: If the log is not tabular, or its regression would be too large.
    """
    log, folds = weights.log, Folds(weights.log, n_folds, rng)
    features, x, y = _regression(weights, target, gamma, features)
    outside = (folds.of_episode != fold for fold in range(folds.count))
    q = torch.stack([features @ _slope(x[rest], y[rest], ridge) for rest in outside])
    v, index = (target_table(log, target) * q).sum(-1), (folds.of_row.long(), log.states()[0])
    return Values(log, q[*index, log.action], v[index])


def _regression(
    weights: Weights, target: Policy | Tensor, gamma: float, features: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    log, probs = weights.log, target_table(weights.log, target)
    check_table("MRDR", max(log.n_episodes, probs.numel()) * probs.numel())
    if features is None:
        features = probs.new_ones(probs.numel()).diag().view(*probs.shape, -1)
    if features.shape[:-1] != probs.shape:
        raise InputError(f"features must be [S, A, d], got {list(features.shape)}")
    now, state = weights.log_w.exp(), log.states()[0]
    before = now.roll(1).index_fill_(0, log.first, 1)
    x = probs.new_zeros(log.n_episodes, *probs.shape)
    x.index_put_((log.episode, state, log.action), log.discounted(now, gamma), accumulate=True)
    expected = log.discounted(before, gamma)[:, None] * probs[state]
    x.index_put_((log.episode, state), -expected, accumulate=True)
    y = per_decision_is(weights, gamma=gamma).per_episode
    return features, x.flatten(1) @ features.flatten(0, 1), y


def _slope(x: Tensor, y: Tensor, ridge: float) -> Tensor:
    x, y = x - x.mean(0), y - y.mean()
    scale = float(x.square().mean())
    if not 0 < scale < torch.inf:
        return x.new_zeros(x.shape[1])
    return least_squares(x, y, ridge=ridge * scale)
