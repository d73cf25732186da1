"""The smallest example, and random ones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import check_positive, check_within
from orlbook.mdp import MDP
from orlbook.tasks.build import build_mdp, coin_policy
from orlbook.tasks.collecting import Task


def one_state(
    rewards: Sequence[float] = (1.0, 0.0),
    *,
    horizon: int = 1,
    behavior: float = 0.5,
    target: float = 0.75,
) -> Task:
    """One state and two actions: a bandit, played `horizon` times in an episode.

    Args:
        rewards: What actions 0 and 1 pay, with no noise.
        horizon: The number of steps in every episode.
        behavior: The behavior policy's probability of action 0.
        target: The target's probability of action 0.

    Returns:
        An undiscounted task with [1, 2] policies, whose episodes are all truncated.
    """
    mdp = build_mdp((0, action, 0, 1.0, reward) for action, reward in enumerate(rewards))
    return Task(mdp, coin_policy(behavior, 1), coin_policy(target, 1), horizon=horizon)


def random_mdp(
    n_states: int,
    n_actions: int,
    rng: np.random.Generator,
    *,
    concentration: float = 0.5,
    stop: float = 0.0,
    reward_noise: float = 0.0,
) -> MDP:
    """Dirichlet transitions and start, and rewards uniform on [0, 1].

    Args:
        n_states: The number of states, not counting the terminal one that `stop` adds.
        n_actions: A, the number of actions in every state.
        rng: The source of every random draw.
        concentration: The Dirichlet parameter of the transitions. Small values make each action
            lead to few states.
        stop: If positive, one more state is added, terminal. Each pair leads there with its own
            probability, uniform on [0, 2 stop], so that episodes differ in length.
        reward_noise: Standard deviation of Gaussian noise on sampled rewards.

    Returns:
        An MDP with [S, A] rewards, in float64 on the CPU.

    Raises:
        InputError: `n_states`, `n_actions` or `concentration` is not positive, or `stop` is outside
            [0, 0.5].
    """
    check_positive(n_states=n_states, n_actions=n_actions, concentration=concentration)
    check_within(0, 0.5, stop=stop)
    transitions = rng.dirichlet(np.full(n_states, concentration), (n_states, n_actions))
    rewards, start = rng.random((n_states, n_actions)), rng.dirichlet(np.ones(n_states))
    if stop:
        ending = rng.uniform(0, 2 * stop, (n_states, n_actions, 1))
        transitions = np.concatenate([(1 - ending) * transitions, ending], -1)
        transitions = np.pad(transitions, ((0, 1), (0, 0), (0, 0)))
        transitions[-1, :, -1] = 1
        rewards, start = np.pad(rewards, ((0, 1), (0, 0))), np.pad(start, (0, 1))
    arrays = transitions, rewards, start, np.arange(len(start)) == n_states
    return MDP(*(torch.as_tensor(x) for x in arrays), reward_noise=reward_noise)


def random_policy(mdp: MDP, rng: np.random.Generator, *, concentration: float = 1.0) -> Tensor:
    """A policy whose rows are independent Dirichlet draws.

    Args:
        mdp: Gives the policy its shape, dtype and device.
        rng: The source of every random draw.
        concentration: The Dirichlet parameter, above 0. Large values are close to uniform, and
            small ones close to deterministic.

    Returns:
        [S, A], the probability of each action in each state.
    """
    rows = rng.dirichlet(np.full(mdp.n_actions, concentration), mdp.n_states)
    return torch.as_tensor(rows).to(mdp.start)
