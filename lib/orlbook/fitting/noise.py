"""The randomness inside a training step."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from orlbook.fitting.supply import supplied


class Noise:
    """Random tensors made on the device, so that a step never waits for a copy from the host."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device if device.type == "cuda" else "cpu")
        self.generator.manual_seed(int(rng.integers(2**63)))

    def normal(self, *shape: int) -> Tensor:
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """On [-1, 1], the range of scaled actions."""
        return 2 * self._draw(torch.rand, shape) - 1

    def integers(self, high: int, *shape: int) -> Tensor:
        return self._draw(partial(torch.randint, high), shape, torch.long)

    def _draw(
        self, law: Callable[..., Tensor], shape: tuple[int, ...], dtype: torch.dtype = torch.float32
    ) -> Tensor:
        def source() -> Tensor:
            return law(shape, generator=self.generator, device=self.device)

        return supplied(source, shape, dtype, self.device)
