"""Chapters 10 and 11."""

import torch
from torch import Tensor

from orlbook import ope
from orlbook.book.exercises.exercise import Exercise, distribution, normal, positive


def _mixed(target: Tensor, stakes: Tensor, share: float) -> Tensor:
    return torch.nn.functional.normalize(target * stakes, p=1, dim=0).lerp(target, share)


EXERCISES = {
    "defensive_design": Exercise(
        trial=lambda f, rng: f(distribution(rng, 4), positive(rng, 4), 0.2),
        right=lambda target, u, share: _mixed(target, u.sqrt(), share),
        mistakes={
            "What is at stake is the root of U.": _mixed,
            "The share is that of the target.": lambda pi, u, share: _mixed(
                pi, u.sqrt(), 1 - share
            ),
        },
        hint="Normalize the design before you mix it. The result must sum to 1.",
    ),
    "regret_of": Exercise(
        trial=lambda f, rng: f(normal(rng, 8), normal(rng, 8)),
        right=ope.regret,
        mistakes={
            "That is the winner's curse: how far its estimate was too high.": (
                lambda estimates, truths: (estimates - truths)[estimates.argmax()]
            ),
            "Compare two true values, and not a true value with an estimate.": (
                lambda estimates, truths: truths.max() - estimates.max()
            ),
        },
        hint="It is never negative, and it is 0 if the best candidate is picked.",
    ),
    "taken_probability": Exercise(
        trial=lambda f, rng: f(positive(rng, 8) / 2.5, torch.arange(8) % 3 == 0),
        right=lambda chance, treated: (chance - 1 * ~treated).abs(),
        mistakes={
            "That is right only for those who were treated.": lambda chance, treated: chance,
            "Those are the chances of what was not done.": (
                lambda chance, treated: (chance - 1 * treated).abs()
            ),
        },
        hint="With two actions, the two chances add up to 1.",
    ),
}
