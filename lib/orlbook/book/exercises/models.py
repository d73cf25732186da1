"""Chapters 7 to 9."""

import numpy as np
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


def _operator(phi: Tensor, phi_bar: Tensor) -> np.ndarray:
    return (phi.pinverse() @ phi_bar).numpy()


def _fixed_point(phi: Tensor, rewards: Tensor, phi_bar: Tensor, gamma: float) -> Tensor:
    return (phi.pinverse() @ (phi - gamma * phi_bar)).inverse() @ phi.pinverse() @ rewards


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
    "iteration_radius": Exercise(
        trial=lambda f, rng: f(*normal(rng, 2, 8, 4), 0.8),
        right=lambda phi, bar, gamma: gamma * max(abs(np.linalg.eigvals(_operator(phi, bar)))),
        mistakes={
            "That is the norm, which can exceed 1 while the powers still die out.": (
                lambda phi, bar, gamma: gamma * np.linalg.norm(_operator(phi, bar), 2)
            ),
            "Eigenvalues can be negative or complex. Take their modulus.": (
                lambda phi, bar, gamma: gamma * max(np.linalg.eigvals(_operator(phi, bar)).real)
            ),
        },
        hint="L is the least-squares map from the features to the next features.",
    ),
    "lstd": Exercise(
        trial=lambda f, rng: f(normal(rng, 9, 3), normal(rng, 9), normal(rng, 9, 3), 0.8),
        right=_fixed_point,
        mistakes={
            "That minimizes the squared Bellman residual, which is another method.": (
                lambda phi, rewards, bar, gamma: (phi - gamma * bar).pinverse() @ rewards
            ),
            "That is only the first round.": lambda phi, r, bar, gamma: phi.pinverse() @ r,
        },
        hint="Put the same theta on both sides of the iteration, and solve for it.",
    ),
}
