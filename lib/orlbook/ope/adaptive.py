"""Importance weights for a log whose behavior policy learned from its own earlier episodes."""

import torch
from torch import Tensor

from orlbook.ope.weights import Weights

# Episode i counts as i^9 in a running mean, which thus follows the latest tenth of the past.
_RECENCY = 9


def stabilized(weights: Weights, order: Tensor) -> Weights:
    """Adaptive weights (Hadad et al., 2021; Zhan et al., 2021): episode i's, times v_i / mean v.

        v_i = E_i[W^2]^(-1/2)

    A bandit stops trying an arm that looks bad, so the variance of later episodes depends on
    earlier luck, and the plain estimate is far from normal. With v, each episode adds the same
    variance. The value is unchanged if the outcomes are stationary.

    The papers compute E_i[W^2] from the past policies, which a log lacks. We take sum W^2 / sum W
    over recent episodes before i, since E[W] = 1. `order` lists the episodes from the earliest.
    """
    log, final = weights.log, weights.log_final[order]
    recency = _RECENCY * torch.arange(1, len(order) + 1).to(final).log()
    first, second = ((recency + k * final).logcumsumexp(0).roll(1) for k in (1, 2))
    log_v = ((first - second) / 2).nan_to_num(0).clamp(max=0)
    log_v[0] = 0
    log_v -= log_v.exp().mean().log()
    return Weights(log, weights.log_w + log_v[order.argsort()][log.episode])
