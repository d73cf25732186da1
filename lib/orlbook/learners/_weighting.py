"""Advantage-weighted cloning, the actor step that AWAC and IQL share."""

from typing import Any

from torch import Tensor


def weighted_cloning_loss(
    policy: Any,
    action: Tensor,
    advantage: Tensor,
    *,
    temperature: float,
    limits: tuple[float, float] = (0.0, 100.0),
) -> Tensor:
    """[M], -mean(w log pi(a|s)), with w = exp(A / temperature) within limits and no gradient."""
    weight = (advantage.detach() / temperature).exp().clamp(*limits)
    return -(weight * policy.log_prob(action)).mean(-1)
