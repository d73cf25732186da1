"""Fused Adam, called as a function.

On small networks the bookkeeping of `torch.optim.Adam` takes a tenth of an update.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Sequence[Tensor], betas: tuple[float, float]) -> None:
        self._parameters, self._betas = [p.detach() for p in parameters], betas
        self._moments = {
            "step": [torch.zeros((), device=p.device) for p in self._parameters],
            "exp_avg": [torch.zeros_like(p) for p in self._parameters],
            "exp_avg_sq": [torch.zeros_like(p) for p in self._parameters],
        }

    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        steps, means, squares = self._moments.values()
        adam(
            self._parameters,
            [gradient.contiguous() for gradient in gradients],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that copying into them restores a run."""
        return {f"{i}/{key}": x for key, xs in self._moments.items() for i, x in enumerate(xs)}
