"""Chapters 7 and 8."""

import torch
from torch import Tensor

from orlbook.book.exercises.exercise import Exercise, distribution, normal


def _distances(means: Tensor) -> Tensor:
    """[rows, pairs of members]."""
    return torch.stack([torch.pdist(row) for row in means.unbind(1)])


def _halting(r: Tensor, v: Tensor, unknown: Tensor, charge: Tensor | float, gamma: float) -> Tensor:
    return torch.where(unknown, -charge, r + gamma * v)


def _moments(plans: Tensor, order: Tensor, n: int) -> Tensor:
    return torch.stack(torch.std_mean(plans[order.topk(n).indices], 0)[::-1])


EXERCISES = {
    "disagreement": Exercise(
        trial=lambda f, rng: f(normal(rng, 4, 6, 3)),
        right=lambda means: _distances(means).amax(-1),
        mistakes={
            "That is the square of the distance.": lambda means: _distances(means).amax(-1) ** 2,
            "Measure between two members, not from their mean.": (
                lambda means: (means - means.mean(0)).norm(dim=-1).amax(0)
            ),
        },
        hint="`means[:, None] - means` holds the difference of every two members.",
    ),
    "morel_target": Exercise(
        trial=lambda f, rng: f(*normal(rng, 2, 6), torch.arange(6) % 2 == 0, 1.5, 0.8),
        right=lambda r, v, unknown, cost, g: _halting(r, v, unknown, cost / (1 - g), g),
        mistakes={
            "HALT lasts for ever, and that is the cost of one step.": _halting,
            "After HALT there is no next state to bootstrap from.": (
                lambda r, v, unknown, cost, g: _halting(r, v, unknown, cost / (1 - g) - g * v, g)
            ),
        },
        hint="A known pair has the usual target, and an unknown one the value of HALT.",
    ),
    "plan_cost": Exercise(
        trial=lambda f, rng: f(distribution(rng, 3, 9), normal(rng, 9, 2), normal(rng, 2)),
        right=lambda p, places, goal: p.sum(0) @ torch.cdist(places, goal[None]),
        mistakes={
            "That is the distance of the expected place, not the expected distance.": (
                lambda p, places, goal: (p @ places - goal).norm(dim=-1).sum()
            ),
            "Add up all the steps, so that sooner is better.": (
                lambda p, places, goal: p[-1] @ torch.cdist(places, goal[None])
            ),
        },
        hint="Distances are Euclidean, and are not squared.",
    ),
    "next_normal": Exercise(
        trial=lambda f, rng: f(normal(rng, 20, 3), normal(rng, 20), 5),
        right=lambda plans, costs, n: _moments(plans, -costs, n),
        mistakes={
            "Those are the plans with the highest cost.": _moments,
            "Fit the elites alone.": lambda plans, costs, n: _moments(plans, costs, len(plans)),
        },
        hint="Return two [d] tensors. The standard deviation is torch's, which divides by n - 1.",
    ),
}
