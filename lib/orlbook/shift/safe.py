"""Safe improvement: SPIBB's update with its guarantee, and a bound for a held-out test."""

import math

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook.shift.pessimism import check_delta


def spibb_update(q: Tensor, behavior: Tensor, rare: Tensor) -> Tensor:
    """The best policy that equals the logger on rare pairs (Laroche et al., 2019).

    Args:
        q: [..., A] action values.
        behavior: [..., A], the logger's probabilities.
        rare: [..., A] flags, for the pairs with too few rows to trust.

    Returns:
        [..., A] probabilities. What the logger gave to the other actions goes to the best of them.
    """
    kept = behavior * rare
    best = q.masked_fill(rare, -torch.inf).argmax(-1, keepdim=True)
    return kept.scatter_add(-1, best, (behavior - kept).sum(-1, keepdim=True))


def spibb_slack(
    *, n_states: int, n_actions: int, min_count: int, gamma: float, v_max: float, delta: float
) -> float:
    """4 V_max / (1 - gamma) sqrt(2 / N log(2 S A 2^S / delta)), the first term of SPIBB's zeta.

    With probability 1 - delta, SPIBB's true gain is at least its gain in the counted model less
    this. The logger must be known, and the log must hold its whole episodes.

    Args:
        n_states: S.
        n_actions: A.
        min_count: N, the fewest rows of a pair that is not rare.
        gamma: The discount, below 1.
        v_max: A bound on every |V|.
        delta: The chance of failure.

    Returns:
        The slack, in units of return. Above 2 `v_max` it says nothing.

    Raises:
        InputError: If an argument is out of range.
    """
    check_delta(delta)
    check_positive(n_states=n_states, n_actions=n_actions, min_count=min_count, v_max=v_max)
    if not 0 <= gamma < 1:
        raise InputError(f"gamma must lie in [0, 1), got {gamma}")
    level = math.log(2 * n_states * n_actions / delta) + n_states * math.log(2)
    return 4 * v_max / (1 - gamma) * math.sqrt(2 * level / min_count)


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
    check_delta(delta)
    check_positive(cap=cap)
    if (m := x.shape[-1]) < 2 or not (x >= 0).all():
        raise InputError("x must hold at least two draws, and none that is negative")
    y, level = x.double().clamp(max=cap), math.log(2 / delta)
    return y.mean(-1) - (2 * y.var(-1) * level / m).sqrt() - 7 * cap * level / (3 * (m - 1))
