"""Chapter 1."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook import mdp
from orlbook.book.exercises.exercise import Exercise, Function, distribution, normal
from orlbook.mdp.solvers import epsilon_greedy


def _world(transitions: Tensor, rewards: Tensor) -> mdp.MDP:
    start = torch.eye(len(rewards)).double()[0]
    return mdp.MDP(transitions, rewards, start, start < 0)


def _induction(transitions: Tensor, rewards: Tensor, gamma: float, horizon: int) -> Tensor:
    return mdp.backward_induction(_world(transitions, rewards), gamma=gamma, horizon=horizon)[0]


def _on_a_log(sweep: Function, rng: np.random.Generator) -> Any:
    state = torch.arange(4)
    return sweep(normal(rng, 5, 3), state, state % 3, normal(rng, 4), state + 1, state % 2 == 1)


def _entered(q: Tensor, s: Tensor, a: Tensor, r: Tensor, ahead: Tensor, ends: Tensor) -> Tensor:
    return q.index_put((s, a), r + ahead.masked_fill(ends, 0))


EXERCISES = {
    "first_step_values": Exercise(
        trial=lambda f, rng: f(distribution(rng, 4, 3, 4), normal(rng, 4, 3), 0.8, 3),
        right=_induction,
        mistakes={
            "That is one backup too many. With one step left, Q is just the reward.": (
                lambda p, r, gamma, horizon: _induction(p, r, gamma, horizon + 1)
            ),
            "That is one backup too few.": lambda p, r, gamma, h: _induction(p, r, gamma, h - 1),
            "The discount is missing.": lambda p, r, gamma, h: _induction(p, r, 1.0, h),
            "That is V. Return the table before its maximum is taken.": (
                lambda p, r, gamma, h: _induction(p, r, gamma, h).amax(-1)
            ),
        },
        hint="`transitions @ v` is the mean of v over the next states, for each pair.",
    ),
    "exploring_policy": Exercise(
        trial=lambda f, rng: f(normal(rng, 5, 3), rng.uniform(0.1, 0.5)),
        right=epsilon_greedy,
        mistakes={
            "A random action can also be the greedy one.": (
                lambda q, epsilon: epsilon_greedy(q, 1.5 * epsilon)
            ),
            "Epsilon is the chance of exploring, not of being greedy.": (
                lambda q, epsilon: epsilon_greedy(q, 1 - epsilon)
            ),
        },
        hint="Each row must sum to 1.",
    ),
    "swept": Exercise(
        trial=_on_a_log,
        right=lambda q, s, a, r, after, ends: _entered(q, s, a, r, q[after].amax(-1), ends),
        mistakes={
            "Nothing follows a row that terminates, so its target is its reward.": (
                lambda q, s, a, r, after, ends: _entered(q, s, a, r, q[after].amax(-1), s < 0)
            ),
            "The maximum is taken in the next state.": (
                lambda q, s, a, r, after, ends: _entered(q, s, a, r, q[s].amax(-1), ends)
            ),
        },
        hint="`q[next_state]` has a row for each row of the log. Unlogged pairs stay as they are.",
    ),
}
