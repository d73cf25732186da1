"""Adam, as one call of torch's fused kernel, or spelled out for a compiler.

On small networks the bookkeeping of `torch.optim` around that kernel takes longer than the kernel.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_EPSILON = 1e-8


class Adam:
    def __init__(self, parameters: Sequence[Tensor], betas: tuple[float, float]) -> None:
        self._parameters, self._betas = [p.detach() for p in parameters], betas
        self._count = torch.zeros((), device=self._parameters[0].device)
        self._means = [torch.zeros_like(p) for p in self._parameters]
        self._squares = [torch.zeros_like(p) for p in self._parameters]

    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        torch._fused_adam_(
            self._parameters,
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            [self._count.add_(1)] * len(gradients),
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=learning_rate,
            weight_decay=0.0,
            eps=_EPSILON,
            maximize=False,
        )

    def factors(self, count: int, learning_rate: float) -> Tensor:
        """[2], the bias corrections of step number `count`, the first times the learning rate."""
        first, second = self._betas
        values = learning_rate / (1 - first**count), (1 - second**count) ** -0.5
        return torch.tensor(values, dtype=torch.float32, device=self._count.device)

    def step_by(self, gradients: Sequence[Tensor], factors: Tensor) -> None:
        """The same step, in operations that a compiler can join to those around them."""
        (first, second), (size, correction) = self._betas, factors
        self._count.add_(1)
        for parameter, gradient, mean, square in zip(
            self._parameters, gradients, self._means, self._squares, strict=True
        ):
            mean.copy_(first * mean + (1 - first) * gradient)
            square.copy_(second * square + (1 - second) * gradient * gradient)
            parameter.sub_(size * mean / (square.sqrt() * correction + _EPSILON))

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that copying into them restores a run."""
        counts = [self._count] * len(self._means)
        parts = {"step": counts, "exp_avg": self._means, "exp_avg_sq": self._squares}
        return {f"{i}/{key}": x for key, xs in parts.items() for i, x in enumerate(xs)}
