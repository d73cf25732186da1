"""A trainer whose steps are compiled. Torch's compiler is imported only when one is taken."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from orlbook.fitting.supply import supplied
from orlbook.fitting.trainer import Trainer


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

    def tensors_moved(self) -> None:
        self._programs.clear()

    def _update(self, due: tuple[int, ...]) -> Sequence[Tensor]:
        if due not in self._programs:
            from orlbook.fitting.compiled.programs import compiled

            self._programs[due] = compiled(partial(super()._update, due), self._untried)
        return self._programs[due]()

    def _descend(self, i: int, gradients: Sequence[Tensor]) -> None:
        adam, every = self._optimizers[i], self._objectives[i].every

        def factors() -> Tensor:
            return adam.factors(self.step // every + 1, self._rate(i))

        adam.step_by(gradients, supplied(factors, (2,), torch.float32, gradients[0].device))
