"""The randomness inside a training step."""

import numpy as np
import torch
from torch import Tensor


class Noise:
    """Random tensors made on the device, so that a step never waits for a copy from the host."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device if device.type == "cuda" else "cpu")
        self.generator.manual_seed(int(rng.integers(2**63)))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        """On [-1, 1], the range of scaled actions."""
        return 2 * torch.rand(shape, generator=self.generator, device=self.device) - 1

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.device)
