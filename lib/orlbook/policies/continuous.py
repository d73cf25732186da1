"""Policies over continuous actions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_not_negative
from orlbook._utils.sampling import normal
from orlbook.policies.interface import Policy, describe_as
from orlbook.policies.observations import Observations, named_tensor


class ContinuousPolicy(Policy):
    """A policy over [n, d] actions.

    Attributes:
        has_density: False for a deterministic policy, which importance sampling cannot value.
    """

    has_density: bool = True

    def deterministic(self) -> "ContinuousPolicy":
        policy = GaussianPolicy(self.mode, 0.0)
        describe_as(policy, self)
        return policy


class GaussianPolicy(ContinuousPolicy):
    """Independent normal actions around `mean(state)`. With `std` zero it is deterministic.

    Args:
        mean: Maps a tensor of states to [n, d] actions. If the states' columns have names, it can
            ask for them too, as in `x["weight"]`.
        std: A number, or one per dimension.

    Raises:
        InputError: If `std` is negative. Later, if it has another size than an action.
    """

    def __init__(self, mean: Callable[[Any], Any], std: float | Tensor) -> None:
        self.mean, self.std = mean, torch.as_tensor(std, dtype=torch.float64)
        check_not_negative(std=float(self.std.min()))
        self.has_density = bool((self.std > 0).all())

    def mode(self, state: Tensor) -> Tensor:
        mean = self.mean(state)
        if not isinstance(mean, Tensor):
            mean = torch.tensor(np.asarray(mean, float), device=state.device)
        return mean.as_subclass(Tensor).reshape(len(state), -1)

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        mean = self.mode(state)
        return mean + self._std_for(mean) * normal(rng, mean)

    def encode(self, batch: Observations) -> Tensor:
        if self.state_space or self.state_labels is not None or isinstance(batch, np.ndarray):
            return super().encode(batch)
        numbers = batch.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        return named_tensor(torch.tensor(numbers), list(batch), lambda: batch)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        """The normal density of given actions.

        Args:
            state: n states.
            action: [n, d].

        Returns:
            [n] log-densities.

        Raises:
            InputError: If `std` is zero.
        """
        if not self.has_density:
            raise InputError("a deterministic policy over continuous actions has no density")
        return gaussian_log_density(action, self.mode(state), self._std_for(action).log())

    def _std_for(self, action: Tensor) -> Tensor:
        if self.std.numel() not in (1, size := action.shape[-1]):
            raise InputError(f"std has {self.std.numel()} numbers, and an action has {size}")
        return self.std.to(action)


def gaussian_log_density(x: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of independent normals, summed over the last axis."""
    z = (x - mean) * (-log_std).exp()
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
