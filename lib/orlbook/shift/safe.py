"""Safe improvement: SPIBB's update, and a bound for a held-out test."""

import math

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_fraction, check_positive


def spibb_update(q: Tensor, behavior: Tensor, rare: Tensor) -> Tensor:
    """The best policy that equals the behavior policy on `rare` pairs (Laroche et al., 2019).

    All are [..., A]. What it gave to the other actions goes to the best of them.
    """
    kept = behavior * rare
    best = q.masked_fill(rare, -torch.inf).argmax(-1, keepdim=True)
    return kept.scatter_add(-1, best, (behavior - kept).sum(-1, keepdim=True))


def bernstein_bound(x: Tensor, *, cap: float, delta: float) -> Tensor:
    """A lower bound on a mean, by the empirical Bernstein inequality (Maurer and Pontil, 2009).

        mean(Y) - sqrt(2 var(Y) log(2 / delta) / m) - 7 cap log(2 / delta) / (3 (m - 1))

    Y = min(x, cap), which can only lower the mean. The cap must be chosen without looking at x.

    Args:
        x: [..., m] independent draws that are not negative, such as weighted returns.
        cap: The largest value that counts.
        delta: The chance of failure.

    Returns:
        [...] numbers that the mean of x exceeds with probability 1 - delta.

    Raises:
        InputError: If a draw is negative, there are fewer than two, or an option is out of range.
    """
    check_fraction(delta=delta)
    check_positive(cap=cap)
    if (m := x.shape[-1]) < 2 or not (x >= 0).all():
        raise InputError("x must hold at least two draws, and none that is negative")
    y, level = x.double().clamp(max=cap), math.log(2 / delta)
    return y.mean(-1) - (2 * y.var(-1) * level / m).sqrt() - 7 * cap * level / (3 * (m - 1))
