"""The standard test problems of off-policy evaluation.

Graph and Gridworld follow the COBS benchmark (Voloshin, Le, Jiang and Yue, 2019); ModelWin and
ModelFail are due to Thomas and Brunskill (2016).
"""

from collections.abc import Iterator
from itertools import product

import torch

from orlbook._utils.errors import InputError
from orlbook.mdp import policy_iteration
from orlbook.mdp.solvers import epsilon_greedy
from orlbook.tasks.build import Outcome, build_mdp, coin_policy, step_on_grid
from orlbook.tasks.collecting import Task

_HOLES = (12, 19, 29, 35, 41, 42, 46, 49, 52, 54, 59)
_SHORTCUTS = (10, 22, 25, 31, 38, 44, 61)


def graph(
    horizon: int,
    *,
    behavior: float = 0.8,
    target: float = 0.2,
    gamma: float = 0.98,
    slip: float = 0.0,
    sparse: bool = False,
    reward_noise: float = 0.0,
    n_observations: int | None = None,
) -> Task:
    """Layers of two states. Action 0 heads for the next upper state (+1), 1 for the lower (-1).

    A move lands on the other state with probability `slip`. The last step repeats the reward
    before it, and is the only one that pays if `sparse`. With `n_observations`, the log shows only
    which of `n_observations - 1` consecutive blocks a state is in.

    Args:
        horizon: H, the number of steps in every episode, 2 or more.
        behavior: The behavior policy's probability of action 0, in every state.
        target: The target's probability of action 0, in every state.
        gamma: The discount, in [0, 1].
        slip: The probability that a move lands on the other state of the next layer.
        sparse: Pay at the last step only.
        reward_noise: Standard deviation of Gaussian noise on sampled rewards.
        n_observations: The number of observations, the last of which is the terminal state's. None
            shows the state itself.

    Returns:
        A task with 2 H states, of which the first is the start and the last is terminal.

    Raises:
        InputError: `horizon` is below 2, or `slip` is outside [0, 1].
    """
    if horizon < 2:
        raise InputError(f"horizon must be at least 2, got {horizon}")
    end = 2 * horizon - 1

    def outcomes() -> Iterator[Outcome]:
        for state, action in product(range(end), range(2)):
            upper = 2 * ((state + 1) // 2) + 1
            if upper == end:
                yield state, action, end, 1.0, 1.0 if state % 2 else -1.0
                continue
            for side, reward in enumerate((1.0, -1.0)):
                prob = 1 - slip if side == action else slip
                yield state, action, upper + side, prob, 0.0 if sparse else reward

    mdp = build_mdp(outcomes(), terminal=[end], reward_noise=reward_noise)
    n, observation = mdp.n_states, None
    if n_observations is not None:
        n = n_observations
        observation = (torch.arange(end + 1) - 1).clamp(min=0) * (n - 1) // (end - 1)
    policies = coin_policy(behavior, n), coin_policy(target, n)
    return Task(mdp, *policies, gamma=gamma, horizon=horizon, observation=observation)


def gridworld(*, horizon: int | None = 25, gamma: float = 0.98, slip: float = 0.0) -> Task:
    """An 8 x 8 field with holes, from the top or left edge to the far corner, which pays 1.

    Entering a cell costs 0.01, a hole 0.5, and a few cells 0.005. Both policies are epsilon-greedy
    for the optimal values: the behavior policy with epsilon 0.6, and the target with 0.1.

    Args:
        horizon: The most steps in an episode. None sets no limit.
        gamma: The discount, in [0, 1], of both the task and the optimal values.
        slip: The probability, in [0, 1], that the action is replaced by a uniformly random one.

    Returns:
        A task with 64 states, numbered by rows from the top left, and the actions up, right, down
        and left. Only the far corner is terminal; a hole is not.

    Raises:
        InputError: `gamma` is outside [0, 1], or `slip` makes a transition's probability negative.
    """
    pays = dict.fromkeys(_HOLES, -0.5) | dict.fromkeys(_SHORTCUTS, -0.005) | {63: 1.0}

    def outcomes() -> Iterator[Outcome]:
        for cell, action, taken in product(range(63), range(4), range(4)):
            after = step_on_grid(cell, taken, (8, 8))
            prob = slip / 4 + (1 - slip) * (taken == action)
            yield cell, action, after, prob, pays.get(after, -0.01)

    mdp = build_mdp(outcomes(), start=[*range(8), *range(8, 64, 8)], terminal=[63])
    # Rounding makes equally good paths tie exactly, on every processor.
    q = policy_iteration(mdp, gamma=gamma).q.round(decimals=9)
    policies = epsilon_greedy(q, 0.6), epsilon_greedy(q, 0.1)
    return Task(mdp, *policies, gamma=gamma, horizon=horizon)


def model_win(*, target: float = 0.27) -> Task:
    """Three fully observed states, revisited again and again: a fitted model is soon right.

    From the start, action 0 reaches the good state (+1) with probability 0.4 and otherwise the bad
    one (-1); action 1 swaps the odds. Both lead back to the start. An episode has 20 steps, and
    the behavior policy takes action 0 with probability 0.73.

    Args:
        target: The target's probability of action 0, in every state.

    Returns:
        An undiscounted task whose states are the start (0), the good one (1) and the bad one (2).
    """
    outcomes = [
        (0, 0, 1, 0.4, 1.0),
        (0, 0, 2, 0.6, -1.0),
        (0, 1, 1, 0.6, 1.0),
        (0, 1, 2, 0.4, -1.0),
    ]
    outcomes += [(state, action, 0, 1.0, 0.0) for state, action in product((1, 2), (0, 1))]
    policies = coin_policy(0.73, 3), coin_policy(target, 3)
    return Task(build_mdp(outcomes), *policies, horizon=20)


def model_fail() -> Task:
    """Two steps in states that all look alike. The first action decides the second reward.

    The behavior policy takes action 0 with probability 0.88, and the target with 0.12.

    Returns:
        An undiscounted task with four states and one observation. An episode pays +1 if its first
        action is 0, and -1 otherwise, so the target is worth -0.76.
    """
    outcomes = [(0, action, 1 + action, 1.0, 0.0) for action in (0, 1)]
    outcomes += [(s, action, 3, 1.0, 3.0 - 2 * s) for s, action in product((1, 2), (0, 1))]
    mdp, policies = build_mdp(outcomes, terminal=[3]), (coin_policy(0.88, 1), coin_policy(0.12, 1))
    return Task(mdp, *policies, horizon=2, observation=torch.zeros(4, dtype=torch.long))
