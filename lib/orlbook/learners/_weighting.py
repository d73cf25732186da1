"""Advantage-weighted cloning, the actor step that AWAC and IQL share."""

import math
from typing import Any

from torch import Tensor

_MAX_WEIGHT = 100.0


def weighted_cloning_loss(
    policy: Any, action: Tensor, advantage: Tensor, *, temperature: float
) -> Tensor:
    """[M], -mean(min(exp(A / temperature), 100) log pi(a|s)). The weights carry no gradient."""
    weight = (advantage.detach() / temperature).clamp(max=math.log(_MAX_WEIGHT)).exp()
    return -(weight * policy.log_prob(action)).mean(-1)
