"""Chapters 4 to 8: distribution shift, and learning with or without a model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook import shift
from orlbook.book.exercises.exercise import Exercise, Function, distribution, normal


def _on_a_batch(target: Function, rng: np.random.Generator) -> Any:
    ends = torch.arange(6) % 3 == 0
    return target(normal(rng, 6), ends, normal(rng, 2, 6), normal(rng, 6), 0.3, 0.8)


def _best(q: Tensor, allowed: Tensor) -> Tensor:
    return (q + 1000 * allowed).argmax(-1)


def _likely(clone: Tensor, threshold: float) -> Tensor:
    return clone / clone.amax(-1, keepdim=True) >= threshold


def _bar(rewards: Tensor, n_rounds: int) -> Tensor:
    return rewards[rewards >= _bar(rewards, n_rounds - 1)].mean() if n_rounds else rewards.mean()


def _with_its_gradient(penalty: Function, rng: np.random.Generator) -> Any:
    q = normal(rng, 5, 3).requires_grad_()
    value = penalty(q, torch.as_tensor(rng.integers(3, size=5)))
    if not isinstance(value, Tensor) or value.ndim or not value.requires_grad:
        return value
    return torch.cat([value[None], torch.autograd.grad(value, q)[0].flatten()])


def _gap(q: Tensor, action: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(q, action)


def _stepped(backup: Tensor, behavior: Tensor, alpha: float) -> Tensor:
    return shift.conservative_step(backup, behavior, alpha=alpha)


def _distances(means: Tensor) -> Tensor:
    """[rows, pairs of members]."""
    return torch.stack([torch.pdist(row) for row in means.unbind(1)])


def _halting(r: Tensor, v: Tensor, unknown: Tensor, charge: Tensor | float, gamma: float) -> Tensor:
    return torch.where(unknown, -charge, r + gamma * v)


def _moments(plans: Tensor, order: Tensor, n: int) -> Tensor:
    return torch.stack(torch.std_mean(plans[order.topk(n).indices], 0)[::-1])


EXERCISES = {
    "conformal_p": Exercise(
        trial=lambda f, rng: f(torch.as_tensor(rng.integers(5, size=20)).double(), 3.0),
        right=lambda usual, score: 1 - (usual < score).sum() / (len(usual) + 1),
        mistakes={
            "The new episode takes a place in the ranking too.": (
                lambda usual, score: (usual >= score).double().mean()
            ),
            "A tie counts as at least as strange.": (
                lambda usual, score: 1 - (usual <= score).sum() / (len(usual) + 1)
            ),
        },
        hint="A very strange episode gets 1 / (n + 1), and a very ordinary one gets 1.",
    ),
    "soft_target": Exercise(
        trial=_on_a_batch,
        right=lambda r, ends, q, log_p, beta, g: r.where(ends, r + g * (q.amin(0) - beta * log_p)),
        mistakes={
            "Nothing follows a terminal state.": (
                lambda r, ends, q, log_p, beta, g: r + g * (q.amin(0) - beta * log_p)
            ),
            "The entropy is minus the log-density.": (
                lambda r, ends, q, log_p, beta, g: r + g * ~ends * (q.amin(0) + beta * log_p)
            ),
            "SAC believes the smaller of its two critics.": (
                lambda r, ends, q, log_p, beta, g: r + g * ~ends * (q.mean(0) - beta * log_p)
            ),
        },
        hint="The bonus belongs to the next step, so it is discounted with the value.",
    ),
    "bcq_choice": Exercise(
        trial=lambda f, rng: f(
            normal(rng, 30, 4) - 1, distribution(rng, 30, 4), min(rng.uniform(0.5, 1.5), 1)
        ),
        right=lambda q, clone, threshold: _best(q, _likely(clone, threshold)),
        mistakes={
            "A forbidden action now has the value 0, which beats any negative one.": (
                lambda q, clone, threshold: (q * _likely(clone, threshold)).argmax(-1)
            ),
            "An action exactly at the threshold is allowed, as the likeliest is at 1.": (
                lambda q, clone, threshold: _best(q, _likely(clone, threshold + 1e-9))
            ),
            "That is plain Q-learning.": lambda q, clone, threshold: q.argmax(-1),
        },
        hint="The threshold is relative to the likeliest action of the same state.",
    ),
    "rising_bar": Exercise(
        trial=lambda f, rng: f(torch.arange(-9.0, 10).double()[rng.permutation(19)] ** 3, 2),
        right=_bar,
        mistakes={
            "A reward that equals the bar is kept.": (
                lambda rewards, n: _bar(rewards[rewards > rewards.mean()], n - 1)
            ),
            "That is one round too few.": lambda rewards, n: _bar(rewards, n - 1),
            "That is one round too many.": lambda rewards, n: _bar(rewards, n + 1),
        },
        hint="Take the mean of the rewards that are kept, and of no others.",
    ),
    "cql_penalty": Exercise(
        trial=_with_its_gradient,
        right=_gap,
        mistakes={
            "Push up on the logged action too.": lambda q, action: q.logsumexp(-1).mean(),
            "That is the hard maximum. CQL(H) takes a soft one.": (
                lambda q, action: _gap(q, action) + (q.amax(-1) - q.logsumexp(-1)).mean()
            ),
            "Take the mean over the rows, not the sum.": lambda q, action: len(q) * _gap(q, action),
        },
        hint="It must be one tensor with a gradient. The check compares that too.",
    ),
    "cql_step": Exercise(
        trial=lambda f, rng: f(normal(rng, 2), torch.tensor([0.9, 0.1]).double(), 1.0),
        right=_stepped,
        mistakes={
            "Without the half before the squared error, alpha counts half.": (
                lambda backup, behavior, alpha: _stepped(backup, behavior, alpha / 2)
            ),
            "The softmax is that of the answer, not of the backup.": (
                lambda backup, behavior, alpha: backup - alpha * (backup.softmax(0) / behavior - 1)
            ),
        },
        hint="Substituting again and again does not converge here. Descend the loss, for longer.",
    ),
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
