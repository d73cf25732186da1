"""Policies. Tensor methods work on numbered states and actions; `act` speaks the log's labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._sampling import check_distributions, choose, normal
from orlbook.logs import positions


class Policy(ABC):
    """A rule for choosing actions. States are [n] integers or [n, d] floats.

    Attributes:
        state_labels: What each state number stands for, if states are labels.
        action_labels: Likewise for actions.
        deploys_mode: True if the policy is meant to be run without sampling, as trained ones are.
            `evaluate` then values `deterministic()` unless asked for the stochastic policy.
        source: Where the policy came from, for messages.
    """

    state_labels: np.ndarray | None = None
    action_labels: np.ndarray | None = None
    deploys_mode: bool = False
    source: str = "the policy"

    @abstractmethod
    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        """[n], the log-probability, or log-density, of each action in its state."""

    @abstractmethod
    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        """One random action per state."""

    @abstractmethod
    def mode(self, state: Tensor) -> Tensor:
        """The action taken in each state when nothing is sampled."""

    @abstractmethod
    def deterministic(self) -> "Policy":
        """The policy that always takes `mode`."""

    def act(
        self,
        observations: Any,
        *,
        sample: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> np.ndarray:
        """Actions, in the log's own units, for a NumPy batch. Deterministic unless `sample`."""
        state = self._encode(np.asarray(observations))
        with torch.no_grad():
            action = self.sample(state, np.random.default_rng(seed)) if sample else self.mode(state)
        codes = action.cpu().numpy()
        return codes if self.action_labels is None else self.action_labels[codes]

    def _encode(self, observations: np.ndarray) -> Tensor:
        if self.state_labels is None:
            if observations.dtype.kind not in "biuf":
                raise InputError(
                    f"{self.source} takes numbers, but the states are text labels. "
                    "Give a table with the columns state, action and prob, or a function."
                )
            return torch.tensor(observations)
        codes = positions(observations, self.state_labels)
        if (codes < 0).any():
            missing = pd.unique(observations[codes < 0])
            raise InputError(
                f"{self.source}, column 'state': there is no row for the state "
                f"{missing.tolist()[0]!r}. States missing in all: {len(missing):,}."
            )
        return torch.as_tensor(codes)


class DiscretePolicy(Policy):
    """A policy over numbered actions. Subclasses give `probs`."""

    @abstractmethod
    def probs(self, state: Tensor) -> Tensor:
        """[n, A] probabilities."""

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return self.probs(state).gather(-1, action[..., None])[..., 0].log()

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        return choose(self.probs(state), rng)

    def mode(self, state: Tensor) -> Tensor:
        return self.probs(state).argmax(-1)

    def deterministic(self) -> "DiscretePolicy":
        return _Greedy(self)


class ContinuousPolicy(Policy):
    """A policy over [n, d] actions.

    Attributes:
        has_density: False for a deterministic policy, which importance sampling cannot value.
    """

    has_density: bool = True

    def deterministic(self) -> "ContinuousPolicy":
        return _inherit_labels(GaussianPolicy(self.mode, 0.0), self)


class TabularPolicy(DiscretePolicy):
    """An [S, A] table of probabilities."""

    def __init__(
        self,
        table: Tensor | np.ndarray,
        *,
        state_labels: np.ndarray | None = None,
        action_labels: np.ndarray | None = None,
    ) -> None:
        self.table = table if isinstance(table, Tensor) else torch.tensor(table).double()
        self.state_labels, self.action_labels = state_labels, action_labels
        if self.table.ndim != 2:
            raise InputError(f"a policy's table must be [S, A], got {list(self.table.shape)}")
        check_distributions("policy", self.table)

    def probs(self, state: Tensor) -> Tensor:
        return self.table.to(state.device)[state]

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return self.table.to(state.device).log()[state, action]


class GaussianPolicy(ContinuousPolicy):
    """Independent normal actions around `mean(state)`. With `std` zero it is deterministic.

    Args:
        mean: Maps a tensor of states to [n, d] actions.
        std: A number, or one per dimension.
    """

    def __init__(self, mean: Callable[[Tensor], Tensor], std: float | Tensor) -> None:
        self._mean, self._std = mean, torch.as_tensor(std, dtype=torch.float64)
        self.has_density = bool((self._std > 0).all())

    def mode(self, state: Tensor) -> Tensor:
        return self._mean(state).reshape(len(state), -1)

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        mean = self.mode(state)
        return mean + self._std.to(mean) * normal(rng, mean)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        if not self.has_density:
            raise InputError("a deterministic policy over continuous actions has no density")
        return gaussian_log_density(action, self.mode(state), self._std.to(action).log())


def gaussian_log_density(x: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of independent normals, summed over the last axis."""
    z = (x - mean) * (-log_std).exp()
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


class _Greedy(DiscretePolicy):
    def __init__(self, policy: DiscretePolicy) -> None:
        self._policy = policy
        _inherit_labels(self, policy)

    def probs(self, state: Tensor) -> Tensor:
        probs = self._policy.probs(state)
        return torch.zeros_like(probs).scatter(-1, probs.argmax(-1, keepdim=True), 1.0)


def _inherit_labels(child: Any, parent: Policy) -> Any:
    child.state_labels, child.action_labels = parent.state_labels, parent.action_labels
    child.source = parent.source
    return child


def as_policy(target: Policy | Tensor) -> Policy:
    return target if isinstance(target, Policy) else TabularPolicy(target)
