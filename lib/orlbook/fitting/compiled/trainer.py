"""A trainer whose steps are compiled. Torch's compiler is imported only when one is taken."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from orlbook.fitting.supply import supplied
from orlbook.fitting.trainer import EPSILON, Trainer


class CompiledTrainer(Trainer):
    """The steps of a `Trainer`, with one program for each set of objectives that share a step.

    Sampling and the losses run in Python only once. They must use tensors that stay in place, and
    take whatever else changes through `supplied`.

    Args:
        untried: A module whose code is not known to keep to that, and is checked.
    """

    def __init__(self, *args: Any, untried: nn.Module | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self._untried = untried
        self._programs: dict[tuple[int, ...], Callable[[], Sequence[Tensor]]] = {}

    def _update(self, due: tuple[int, ...]) -> Sequence[Tensor]:
        if due not in self._programs:
            from orlbook.fitting.compiled.programs import compiled

            self._programs[due] = compiled(partial(super()._update, due), self._untried)
        return self._programs[due]()

    def _descend(self, i: int, gradients: Sequence[Tensor]) -> None:
        """Adam, in operations that the compiler can join to those around them."""
        objective, moments = self._objectives[i], self._moments[i]
        (beta1, beta2), device = objective.betas, gradients[0].device

        def corrections() -> Tensor:
            count = self.step // objective.every + 1
            values = self._rate(i) / (1 - beta1**count), (1 - beta2**count) ** -0.5
            return torch.tensor(values, dtype=torch.float32, device=device)

        size, correction = supplied(corrections, (2,), torch.float32, device)
        for parameter, gradient, mean, square in zip(
            moments.parameters, gradients, moments.means, moments.squares, strict=True
        ):
            mean.copy_(beta1 * mean + (1 - beta1) * gradient)
            square.copy_(beta2 * square + (1 - beta2) * gradient * gradient)
            parameter.sub_(size * mean / (square.sqrt() * correction + EPSILON))
