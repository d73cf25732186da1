"""Chapter 14."""

import torch
from torch import Tensor

from orlbook import ope
from orlbook.book.exercises.exercise import Exercise, positive


def _worst_rate(rate: Tensor, propensity: Tensor, odds: float) -> Tensor:
    probs = torch.stack([1 - rate, rate], -1)
    return ope.worst_mean(probs.new_tensor([0, 1]).expand_as(probs), probs, propensity, odds=odds)


def _odds_ratio(p: Tensor, q: Tensor) -> Tensor:
    return (p.logit() - q.logit()).exp()


EXERCISES = {
    "worst_rate": Exercise(
        trial=lambda f, rng: f(torch.linspace(0.05, 0.95, 8).double(), positive(rng, 8) / 2.5, 2.0),
        right=_worst_rate,
        mistakes={
            "That is the bound for the rows that took another action. Mix in those that did not.": (
                lambda m, e, odds: _worst_rate(m, 0 * e, odds)
            ),
            "The failures' weight is limited too, which binds when the rate is high.": (
                lambda m, e, odds: e * m + (1 - e) * m / odds
            ),
        },
        hint="At odds of 1 the result is the rate itself.",
    ),
    "odds_needed": Exercise(
        trial=lambda f, rng: f(positive(rng, 9) / 2.5, positive(rng, 9) / 2.5),
        right=lambda informed, blind: _odds_ratio(informed, blind).log().abs().max().exp(),
        mistakes={
            "A halving counts as much as a doubling.": lambda p, q: _odds_ratio(p, q).max(),
            "Compare odds, p / (1 - p), and not probabilities.": (
                lambda p, q: (p / q).log().abs().max().exp()
            ),
        },
        hint="The result is one number, and is at least 1.",
    ),
}
