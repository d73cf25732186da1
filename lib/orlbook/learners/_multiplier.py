"""Lagrange multipliers, learned by dual ascent."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from orlbook.fitting import Objective

_LOG_RANGE = (-12.0, 12.0)
_LEARNING_RATE = 3e-3


class Multiplier(nn.Module):
    """One weight per seed, for a constraint written as violation <= 0.

    A loss calls `charge(violation)`. If the weight is learned, its own objective then ascends its
    logarithm along that violation, so it grows while the constraint is broken.
    """

    violation: Tensor

    def __init__(self, initial: float, members: int, *, learned: bool = True) -> None:
        super().__init__()
        start = math.log(initial) if initial else -math.inf
        self.log_weight = nn.Parameter(torch.full((members,), start), requires_grad=learned)
        self.register_buffer("violation", torch.zeros(members), persistent=False)

    @property
    def weight(self) -> Tensor:
        """[M], with no gradient."""
        return self.log_weight.detach().exp()

    def charge(self, violation: Tensor) -> Tensor:
        """[M], the weight times the violation."""
        self.violation.copy_(violation.detach())
        return self.weight * violation

    def lagrangian(self, loss: Tensor, violation: Tensor) -> Tensor:
        """[M], (loss + weight violation) / (1 + weight).

        The divisor does not move the minimum. It keeps the gradient's size steady while the weight
        climbs, which Adam would otherwise answer with steps several times too long.
        """
        return (loss + self.charge(violation)) / (1 + self.weight)

    def loss(self, batch: Any) -> Tensor:
        # A constraint that is slack, or cannot be met, would drive the logarithm off for ever.
        self.log_weight.detach().clamp_(*_LOG_RANGE)
        return -self.log_weight * self.violation

    def objectives(self, name: str) -> list[Objective]:
        if not self.log_weight.requires_grad:
            return []
        return [Objective(name, self.loss, [self.log_weight], _LEARNING_RATE)]
