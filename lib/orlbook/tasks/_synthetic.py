"""The smallest example, and random ones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError, check_positive
from orlbook.mdp import MDP
from orlbook.tasks._build import build_mdp, coin_policy
from orlbook.tasks._collect import Task


def one_state(
    rewards: Sequence[float] = (1.0, 0.0),
    *,
    horizon: int = 1,
    behavior: float = 0.5,
    target: float = 0.75,
    gamma: float = 1.0,
) -> Task:
    """One state and two actions. `behavior` and `target` are the probabilities of action 0."""
    mdp = build_mdp((0, action, 0, 1.0, reward) for action, reward in enumerate(rewards))
    return Task(mdp, coin_policy(behavior, 1), coin_policy(target, 1), gamma=gamma, horizon=horizon)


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
        concentration: Small values make each action lead to few states.
        stop: If positive, one more state is added, terminal. Each pair leads there with its own
            probability, uniform on [0, 2 stop], so that episodes differ in length.
    """
    check_positive(n_states=n_states, n_actions=n_actions, concentration=concentration)
    if not 0 <= stop <= 0.5:
        raise InputError(f"stop must lie in [0, 0.5], got {stop}")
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
    """[S, A] Dirichlet rows. Large values of `concentration` are close to uniform."""
    rows = rng.dirichlet(np.full(mdp.n_actions, concentration), mdp.n_states)
    return torch.as_tensor(rows).to(mdp.start)
