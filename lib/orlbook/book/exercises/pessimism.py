"""Chapter 12."""

import math

import numpy as np
from torch import Tensor

from orlbook import shift
from orlbook.book.exercises.exercise import Exercise, Function, distribution, positive


def _sparse_pairs(f: Function, rng: np.random.Generator) -> object:
    wanted, logged = distribution(rng, 12), distribution(rng, 12)
    wanted[:3], logged[0] = 0, 0
    return f(*((x / x.sum()).view(4, 3) for x in (wanted, logged)))


def _bernstein(y: Tensor, cap: float, level: float) -> Tensor:
    m = len(y)
    return y.mean() - (2 * y.var() * level / m).sqrt() - 7 * cap * level / (3 * (m - 1))


EXERCISES = {
    "coverage_ratio": Exercise(
        trial=_sparse_pairs,
        right=lambda wanted, logged: (wanted / logged).nan_to_num(0).max(),
        mistakes={
            "That is the all-policy coefficient, or near it. Weigh by what the policy wants.": (
                lambda wanted, logged: 1 / logged[logged > 0].min()
            ),
            "That is the ratio's mean under the policy. We want its largest value.": (
                lambda wanted, logged: (wanted**2 / logged).nansum()
            ),
        },
        hint="Divide what is wanted by what is logged, and leave out the pairs with 0 / 0.",
    ),
    "held_out_bound": Exercise(
        trial=lambda f, rng: f(positive(rng, 200) ** 3, 4.0, 0.05),
        right=lambda x, cap, delta: shift.bernstein_bound(x, cap=cap, delta=delta),
        mistakes={
            "Cap the values before you take their mean and variance.": (
                lambda x, cap, delta: _bernstein(x, cap, math.log(2 / delta))
            ),
            "The logarithm is of 2 / delta: the variance is estimated too.": (
                lambda x, cap, delta: _bernstein(x.clamp(max=cap), cap, math.log(1 / delta))
            ),
        },
        hint="The variance is the unbiased one, with m - 1.",
    ),
}
