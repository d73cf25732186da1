"""Logs from tabular MDPs: sampled, with all episodes stepping together, or listed in full."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook._utils.sampling import RowSampler
from orlbook.logs import Log
from orlbook.mdp import MDP, expected_return
from orlbook.mdp.mdp import on_device
from orlbook.mdp.solvers import check_termination

_MAX_LISTED = 1_000_000


def collect(
    mdp: MDP,
    policy: Tensor,
    n_episodes: int,
    rng: np.random.Generator,
    *,
    horizon: int | None = None,
) -> Log:
    """Run `policy` until each episode terminates, or is truncated at `horizon` steps.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        n_episodes: The number of independent episodes to run.
        rng: The source of every random draw.
        horizon: The most steps in an episode. None sets no limit.

    Returns:
        A log on the MDP's device, with the policy's probabilities as `behavior_prob`.

    Raises:
        InputError: `n_episodes` or `horizon` is not positive, or `policy` is not [S, A]
            probabilities; or there is no horizon, and from some state the policy never terminates.
    """
    check_positive(n_episodes=n_episodes, horizon=1 if horizon is None else horizon)
    mdp.check_policy(policy)
    if horizon is None:
        check_termination(mdp.state_transitions(policy), mdp.terminal)
    act, state = RowSampler(policy), mdp.reset(n_episodes, rng)
    episode = torch.arange(n_episodes, device=state.device)
    steps: list[tuple[Tensor, ...]] = []
    while len(episode) and len(steps) != horizon:
        action = act(state, rng)
        reward, next_state = mdp.step(state, action, rng)
        steps.append((episode, state, action, reward, next_state))
        going = ~mdp.terminal[next_state]
        episode, state = episode[going], next_state[going]

    lengths = torch.bincount(torch.cat([step[0] for step in steps]))
    first = lengths.cumsum(0) - lengths
    rows = torch.cat([first[step[0]] + t for t, step in enumerate(steps)])
    _, *columns = (torch.cat(column) for column in zip(*steps, strict=True))
    return _log(
        mdp, policy, lengths, *(torch.empty_like(x).index_put_((rows,), x) for x in columns)
    )


def enumerate_episodes(mdp: MDP, policy: Tensor, *, horizon: int) -> tuple[Log, Tensor]:
    """A log of every possible episode once, without reward noise, and their [N] probabilities."""
    check_positive(horizon=horizon)
    mdp.check_policy(policy)
    # A path is s_0, a_0, s_1, a_1, ..., s_t.
    paths = mdp.start.nonzero()
    probs, ended = mdp.start[paths[:, 0]], []
    for t in range(horizon):
        branches = policy[paths[:, -1], :, None] * mdp.transitions[paths[:, -1]]
        path, action, state = branches.nonzero(as_tuple=True)
        if len(path) > _MAX_LISTED:
            raise InputError(f"horizon {horizon} has over {_MAX_LISTED:,} episodes to list")
        paths = torch.column_stack([paths[path], action, state])
        probs = probs[path] * branches[path, action, state]
        done = mdp.terminal[state] | (t == horizon - 1)
        ended.append((paths[done], probs[done]))
        paths, probs = paths[~done], probs[~done]

    state, action, next_state = (
        torch.cat([paths[:, part].flatten() for paths, _ in ended])
        for part in (slice(0, -1, 2), slice(1, None, 2), slice(2, None, 2))
    )
    reward = mdp.rewards[(state, action, next_state)[: mdp.rewards.ndim]]
    lengths = torch.cat([torch.full_like(p[:, 0], p.shape[1] // 2) for p, _ in ended])
    log = _log(mdp, policy, lengths, state, action, reward, next_state)
    return log, torch.cat([probs for _, probs in ended])


def _log(mdp: MDP, policy: Tensor, lengths: Tensor, *columns: Tensor) -> Log:
    state, action, _, next_state = columns
    terminated, probs = mdp.terminal[next_state], policy[state, action]
    return episodes_log(lengths, columns, terminated, behavior_prob=probs)


def episodes_log(
    lengths: Tensor, columns: Iterable[Tensor], terminated: Tensor, **fields: Any
) -> Log:
    """Whole episodes, of which each that does not terminate is truncated.

    Args:
        columns: The states, actions, rewards and next states, episode after episode.
        fields: Any others of the log's.
    """
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    last = torch.zeros_like(terminated).index_fill_(0, offsets[1:] - 1, True)
    fields |= zip(("state", "action", "reward", "next_state"), columns, strict=True)
    return Log(offsets=offsets, terminated=terminated, truncated=last & ~terminated, **fields)


def observed(log: Log, observation: Tensor | None) -> Log:
    """The log as it looks if each state shows only as its entry in `observation`."""
    if observation is None:
        return log
    state, next_state = (observation[x] for x in log.states())
    return replace(log, state=state, next_state=next_state)


@dataclass(frozen=True, eq=False)
class Task:
    """An evaluation problem whose answer is known.

    Attributes:
        mdp: The true process, which an estimator sees only through the log.
        behavior: The policy that writes the log, one row per observation.
        target: The policy to be valued, likewise.
        gamma: The discount, in [0, 1].
        horizon: The most steps in an episode. None sets no limit.
        observation: [S], what the log shows of each state. None shows the state itself.
    """

    mdp: MDP
    behavior: Tensor
    target: Tensor
    _: KW_ONLY
    gamma: float = 1.0
    horizon: int | None = None
    observation: Tensor | None = None

    def value(self) -> Tensor:
        """The target's exact expected return, which an estimator should recover.

        Returns:
            A scalar, under the task's own `gamma` and `horizon`.

        Raises:
            InputError: The target's rows are not probabilities over the actions, `gamma` is outside
                [0, 1], or `horizon` is not positive; or `gamma` is 1, there is no horizon, and from
                some state the target never terminates.
        """
        target = self._on_states(self.target)
        return expected_return(self.mdp, target, gamma=self.gamma, horizon=self.horizon)

    def collect(self, n_episodes: int, rng: np.random.Generator) -> Log:
        """Run the behavior policy until each episode terminates, or is truncated at `horizon`.

        Args:
            n_episodes: The number of independent episodes to run.
            rng: The source of every random draw.

        Returns:
            A log with `behavior_prob`. Its states are the observations, if the task has any.

        Raises:
            InputError: `n_episodes` or `horizon` is not positive, or the behavior policy's rows are
                not probabilities over the actions; or there is no horizon, and from some state the
                policy never terminates.
        """
        behavior = self._on_states(self.behavior)
        log = collect(self.mdp, behavior, n_episodes, rng, horizon=self.horizon)
        return observed(log, self.observation)

    def enumerate(self) -> tuple[Log, Tensor]:
        """Every episode that the behavior policy can write, and its probability.

        Returns:
            A log of N episodes, with observations as in `collect` and no reward noise, and [N]
            probabilities that sum to 1. Weight by them: a plain mean over this log is not an
            expectation.

        Raises:
            InputError: The task has no positive horizon, the behavior policy's rows are not
                probabilities over the actions, or more than a million episodes reach some step.
        """
        if self.horizon is None:
            raise InputError("listing every episode needs a horizon")
        behavior = self._on_states(self.behavior)
        log, probs = enumerate_episodes(self.mdp, behavior, horizon=self.horizon)
        return observed(log, self.observation), probs

    def to(self, device: torch.device | str) -> "Task":
        """The same task on another device.

        Args:
            device: Where the tensors go, such as `cpu` or `cuda:0`.

        Returns:
            A new task. It shares any tensor that is already there.
        """
        return on_device(self, device)

    def _on_states(self, policy: Tensor) -> Tensor:
        return policy if self.observation is None else policy[self.observation]
