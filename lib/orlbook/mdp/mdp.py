"""The tabular MDP, and stepping many copies of it at once."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.sampling import RowSampler, check_distributions, normal


@dataclass(frozen=True, eq=False)
class MDP:
    """A finite Markov decision process. The discount and the horizon belong to the question.

    Attributes:
        transitions: [S, A, S], the probability of each next state.
        rewards: [S, A], or [S, A, S] when the reward depends on the next state.
        start: [S], the distribution of the first state.
        terminal: [S] booleans. Entering a terminal state ends the episode; it is absorbing and
            worth zero, whatever its rows of `transitions` and `rewards` hold.
        reward_noise: Standard deviation of Gaussian noise on sampled rewards.

    Raises:
        InputError: The shapes disagree, `terminal` is not boolean, `start` or a row of
            `transitions` is not a distribution, or `start` gives probability to a terminal state.
    """

    transitions: Tensor
    rewards: Tensor
    start: Tensor
    terminal: Tensor
    _: KW_ONLY
    reward_noise: float = 0.0

    def __post_init__(self) -> None:
        shape = tuple(self.transitions.shape)
        if len(shape) != 3 or shape[0] != shape[2]:
            raise InputError(f"transitions must be [S, A, S], got {list(shape)}")
        if tuple(self.rewards.shape) not in (shape, shape[:2]):
            raise InputError(f"rewards must be [S, A] or [S, A, S], got {list(self.rewards.shape)}")
        if self.start.shape != shape[:1] or self.terminal.shape != shape[:1]:
            raise InputError(f"start and terminal must each have {shape[0]} entries")
        if self.terminal.dtype != torch.bool:
            raise InputError("terminal must be a boolean mask over the states")
        check_distributions("transitions", self.transitions)
        check_distributions("start", self.start)
        if self.start[self.terminal].any():
            raise InputError("start must give no probability to a terminal state")

    @property
    def n_states(self) -> int:
        """S, terminal states included."""
        return self.transitions.shape[0]

    @property
    def n_actions(self) -> int:
        """A. Every state offers every action."""
        return self.transitions.shape[1]

    @cached_property
    def mean_rewards(self) -> Tensor:
        """[S, A], the expected reward r(s, a); zero in terminal states."""
        rewards = self.rewards
        if rewards.ndim == 3:  # state by state, so that no second [S, A, S] array is made
            rewards = torch.stack(list(map(torch.linalg.vecdot, self.transitions, rewards)))
        return rewards.masked_fill(self.terminal[:, None], 0)

    def uniform_policy(self) -> Tensor:
        """The policy that takes every action equally often.

        Returns:
            [S, A], with 1 / A in every entry.
        """
        return torch.full_like(self.mean_rewards, 1 / self.n_actions)

    def state_transitions(self, policy: Tensor) -> Tensor:
        """The Markov chain that a policy makes of the states. Terminal states stay put.

        Args:
            policy: [S, A], the probability of each action in each state.

        Returns:
            [S, S], the matrix P_pi(s, s') = sum_a pi(a|s) P(s'|s, a).

        Raises:
            InputError: `policy` is not [S, A] probabilities.
        """
        self.check_policy(policy)
        moves = torch.einsum("sa,sat->st", policy, self.transitions)
        return torch.where(self.terminal[:, None], self.terminal.to(moves).diag(), moves)

    def to(self, device: torch.device | str) -> "MDP":
        """The same MDP on another device.

        Args:
            device: Where the tensors go, such as `cpu` or `cuda:0`.

        Returns:
            A new MDP. It shares any tensor that is already there.
        """
        return on_device(self, device)

    def reset(self, n: int, rng: np.random.Generator) -> Tensor:
        """Draw first states from `start`.

        Args:
            n: The number of episodes to begin.
            rng: The source of every random draw.

        Returns:
            [n] state numbers.
        """
        return self._starts(torch.zeros(n, dtype=torch.long, device=self.start.device), rng)

    def step(
        self, state: Tensor, action: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Take one step from each of a batch of state-action pairs.

        Args:
            state: [n] state numbers. Leave out terminal ones: their rows are used as they stand.
            action: [n], the number of the action taken in each.
            rng: The source of every random draw.

        Returns:
            [n] rewards, `reward_noise` included, and [n] next states.
        """
        next_state = self._successors(state * self.n_actions + action, rng)
        reward = self.rewards[(state, action, next_state)[: self.rewards.ndim]]
        if self.reward_noise:
            reward = reward + self.reward_noise * normal(rng, reward)
        return reward, next_state

    @cached_property
    def _starts(self) -> RowSampler:
        return RowSampler(self.start[None])

    @cached_property
    def _successors(self) -> RowSampler:
        return RowSampler(self.transitions.flatten(0, 1))

    def check_policy(self, policy: Tensor) -> None:
        """Refuse a table that is no policy of this MDP.

        Args:
            policy: [S, A], a distribution over actions in each state.

        Raises:
            InputError: If it has another shape, or a row is no distribution.
        """
        if policy.shape != self.transitions.shape[:2]:
            raise InputError(
                f"policy must be [{self.n_states}, {self.n_actions}], got {list(policy.shape)}"
            )
        check_distributions("policy", policy)


def on_device(instance: Any, device: torch.device | str) -> Any:
    """A copy of a dataclass, with its tensors and MDPs on `device`."""
    parts = {field.name: getattr(instance, field.name) for field in fields(instance)}
    moved = {name: x.to(device) for name, x in parts.items() if isinstance(x, Tensor | MDP)}
    return replace(instance, **moved)
