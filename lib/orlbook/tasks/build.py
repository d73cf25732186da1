"""Writing a small MDP down as a list of outcomes."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from orlbook.mdp import MDP

# state, action, next state, probability, reward
Outcome = tuple[int, int, int, float, float]
# up, right, down, left
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


def build_mdp(
    outcomes: Iterable[Outcome],
    *,
    start: Sequence[int] = (0,),
    terminal: Sequence[int] = (),
    reward_noise: float = 0.0,
) -> MDP:
    """Episodes start uniformly in `start`. Terminal states need no outcomes."""
    state, action, next_state, prob, reward = map(np.array, zip(*outcomes, strict=True))
    n_states = max(state.max(), next_state.max(), *terminal) + 1
    transitions, rewards = np.zeros((2, n_states, action.max() + 1, n_states))
    np.add.at(transitions, (state, action, next_state), prob)
    rewards[state, action, next_state] = reward
    for end in terminal:
        transitions[end], rewards[end] = np.eye(n_states)[end], 0
    first = np.bincount(start, minlength=n_states) / len(start)
    arrays = transitions, rewards, first, np.isin(np.arange(n_states), terminal)
    return MDP(*(torch.as_tensor(x) for x in arrays), reward_noise=reward_noise)


def step_on_grid(cell: int, action: int, shape: tuple[int, int]) -> int:
    """Cells are numbered row by row from the top left. A move off the grid stays put."""
    row, column = np.add(divmod(cell, shape[1]), MOVES[action])
    return int(np.ravel_multi_index((row, column), shape, mode="clip"))


def coin_policy(p: float, n_states: int) -> Tensor:
    """Action 0 with probability `p` and action 1 otherwise, in every state."""
    return torch.tensor([p, 1 - p], dtype=torch.float64).repeat(n_states, 1)
