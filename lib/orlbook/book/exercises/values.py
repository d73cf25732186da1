"""Chapters 1 to 3: dynamic programming, and off-policy evaluation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook import mdp
from orlbook.book.exercises.exercise import Exercise, Function, distribution, normal, positive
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


def _on_ragged_episodes(estimate: Function, rng: np.random.Generator) -> Any:
    alive = torch.arange(4) < torch.tensor([4, 1, 3, 2, 4])[:, None]
    return estimate(positive(rng, 5, 4), normal(rng, 5, 4), alive, 0.8)


def _mean(weights: Tensor, values: Tensor, gamma: float) -> Tensor:
    """The discounted sum of each step's weighted mean."""
    means = (weights * values).sum(0) / weights.sum(0)
    return means @ gamma ** torch.arange(len(means)).double()


def _earlier(ratios: Tensor) -> Tensor:
    return ratios.cumprod(-1) / ratios


def _visits(moves: Tensor, start: Tensor, gamma: float) -> Tensor:
    return start @ sum((gamma * moves).matrix_power(t) for t in range(100))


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
    "ragged_pdwis": Exercise(
        trial=_on_ragged_episodes,
        right=lambda rho, r, alive, gamma: _mean((rho**alive).cumprod(-1), r * alive, gamma),
        mistakes={
            "An episode that has ended keeps its weight in the later denominators.": (
                lambda rho, r, alive, gamma: _mean(rho.cumprod(-1) * alive, r, gamma)
            ),
            "After an episode's end its ratio is 1, whatever the tensor holds.": (
                lambda rho, r, alive, gamma: _mean(rho.cumprod(-1), r * alive, gamma)
            ),
            "A weight is the product of all the ratios so far.": (
                lambda rho, r, alive, gamma: _mean(rho**alive, r * alive, gamma)
            ),
        },
        hint="Normalize each step by itself, and only then discount and add.",
    ),
    "wdr_estimate": Exercise(
        trial=lambda f, rng: f(positive(rng, 5, 3), *normal(rng, 3, 5, 3), 0.8),
        right=lambda rho, r, q, v, g: _mean(rho.cumprod(-1), r - q, g) + _mean(_earlier(rho), v, g),
        mistakes={
            "V is known before the action is drawn, so it takes the previous step's weight.": (
                lambda rho, r, q, v, g: _mean(rho.cumprod(-1), r - q + v, g)
            ),
            "That is plain DR. Divide each step's weights by their sum.": (
                lambda rho, r, q, v, g: _mean(0 * r + 1, _earlier(rho) * (rho * (r - q) + v), g)
            ),
        },
        hint="Before the first step, each of the n episodes has the weight 1 / n.",
    ),
    "forward_ratio": Exercise(
        trial=lambda f, rng: f(distribution(rng, 4, 4), *distribution(rng, 2, 4), 0.7),
        right=lambda p, start, nu, gamma: (1 - gamma) * _visits(p, start, gamma) / nu,
        mistakes={
            "Mass flows forwards, so the matrix must be transposed.": (
                lambda p, start, nu, gamma: (1 - gamma) * _visits(p.T, start, gamma) / nu
            ),
            "The factor 1 - gamma is missing.": (
                lambda p, start, nu, gamma: _visits(p, start, gamma) / nu
            ),
            "That is the occupancy. Divide it by nu.": (
                lambda p, start, nu, gamma: (1 - gamma) * _visits(p, start, gamma)
            ),
        },
        hint="The mean of the ratio under nu must be 1.",
    ),
    "value_from_ratios": Exercise(
        trial=lambda f, rng: f(positive(rng, 8), normal(rng, 8), 0.8),
        right=lambda w, r, gamma: np.average(r, weights=w) / (1 - gamma),
        mistakes={
            "That is the reward per step. How many steps count?": (
                lambda w, r, gamma: np.average(r, weights=w)
            ),
            "Rescale the ratios first.": lambda w, r, gamma: (w * r).mean() / (1 - gamma),
        },
        hint="If every reward is 1, the answer must be 1 / (1 - gamma).",
    ),
}
