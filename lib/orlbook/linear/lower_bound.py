"""The lower bound of Wang, Foster and Kakade (2021), Theorem 4.1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_fraction, check_positive, check_within
from orlbook._utils.limits import check_table
from orlbook.linear.problem import Problem
from orlbook.mdp import MDP

_MOST_SAMPLES = 2**50


def hard_instance(
    d: int,
    horizon: int,
    *,
    value: float = 1.0,
    stretch: float | None = None,
    starred_share: float = 0.0,
) -> Problem:
    """Every policy's Q is linear and Lambda = I / d, yet evaluation takes (d / 2)^H samples.

    Each level has m = d / 2 plain states and then a starred one, where episodes start and stay.
    Action 0 leads to the next starred state, and action 1 straight ahead. The plain pairs have the
    d unit vectors as features, and are all that the data hold. The plain states of the last level
    pay +1 or -1, with the mean r0 = value / stretch^H; the two terminal states stand for the sides
    of that coin. The target always takes action 0.

    Args:
        d: The number of features: even, and 4 or more.
        horizon: H, the number of levels.
        value: What every policy is worth, in [0, 1]. The theorem's two instances have 0 and 1.
        stretch: The starred feature is this times the mean of e_1, ..., e_m. The default, sqrt(m),
            is the paper's; at 1 the features are policy complete.
        starred_share: The share of the data moved to the target's own pair, to lower the shift. The
            paper has none.

    Returns:
        An undiscounted problem with H levels, H (m + 1) + 2 states and two actions.

    Raises:
        InputError: `d` is odd or below 4, `horizon` is not positive, `stretch` is outside
            [1, sqrt(m)], `value` or `starred_share` is outside [0, 1], or there would be more than
            5,000 states.
    """
    if not isinstance(d, int) or d < 4 or d % 2:
        raise InputError(f"d must be an even number, 4 or more, got {d}")
    check_positive(horizon=horizon)
    m = d // 2
    stretch = m**0.5 if stretch is None else stretch
    if not 1 <= stretch <= m**0.5 * (1 + 1e-12):
        raise InputError(f"stretch must lie between 1 and sqrt(d / 2), got {stretch}")
    check_within(0, 1, value=value, starred_share=starred_share)

    features = torch.zeros(m + 1, 2, d, dtype=torch.float64)
    features[:m] = torch.eye(d).view(2, m, d).transpose(0, 1)
    features[m, :, :m] = stretch / m
    data = torch.full_like(features[..., 0], (1 - starred_share) / d)
    data[m, 0], data[m, 1] = starred_share, 0

    def at_every_level(table: Tensor) -> Tensor:
        return torch.cat([*[table] * horizon, torch.zeros_like(table[:2])])

    mdp = _ladder(m, horizon, value, stretch)
    target = data.new_tensor([1, 0]).repeat(mdp.n_states, 1)
    level = torch.arange(mdp.n_states) // (m + 1)
    return Problem(mdp, at_every_level(features), target, at_every_level(data), level=level)


def _ladder(m: int, horizon: int, value: float, stretch: float) -> MDP:
    heads = horizon * (m + 1)
    check_table(f"The hard instance with {heads:,} states", 2 * (heads + 2) ** 2)
    moves, rewards = torch.zeros(2, heads + 2, 2, heads + 2, dtype=torch.float64)
    states = torch.arange(heads).view(horizon, m + 1)
    plain, starred = states[:, :m], states[:, m]
    moves[states[:-1], 0, starred[1:, None]] = 1
    moves[states[:-1], 1, states[1:]] = 1
    r0 = value * stretch**-horizon
    moves[plain[-1], :, heads:] = moves.new_tensor([1 + r0, 1 - r0]) / 2
    rewards[plain[-1], :, heads:] = moves.new_tensor([1, -1])
    moves[starred[-1], :, heads] = moves[heads:, :, heads] = 1
    # Each starred state pays the difference between its own value and the next one's.
    worth = value * stretch ** -torch.arange(horizon).to(moves)
    rewards[starred] = -worth.diff(append=worth.new_zeros(1))[:, None, None]
    numbers = torch.arange(heads + 2)
    return MDP(moves, rewards, (numbers == m).to(moves), numbers >= heads)


def likelihood_ratio_error(n: int, *, bias: float) -> float:
    """The least chance of confusing a fair +-1 coin with one of mean `bias`, from n tosses.

    It is the exact error of the likelihood-ratio test, averaged over the two coins. No test has a
    smaller average (Neyman and Pearson, 1933), so every test errs this often on one of the two.

    Args:
        n: The number of tosses.
        bias: The mean of the biased coin, in (0, 1). It shows +1 with probability (1 + bias) / 2.

    Returns:
        A probability below 1/2, which falls towards 0 as n grows.

    Raises:
        InputError: `n` is not positive, or `bias` is not strictly between 0 and 1.
    """
    from scipy import special

    check_positive(n=n)
    check_fraction(bias=bias)
    down, up = math.log1p(-bias), math.log1p(bias)
    heads = math.floor(n * down / (down - up)) + 1  # the fewest that favor the biased coin
    fair, biased = (special.betainc(heads, n - heads + 1, p) for p in (0.5, (1 + bias) / 2))
    return float(fair + 1 - biased) / 2


def samples_needed(
    error: Callable[[int], float], *, risk: float = 0.1, multiple: int = 1, precision: float = 0.01
) -> int:
    """The least n with `error(n) <= risk`, by bisection, for an error that falls as n grows.

    Args:
        error: Maps a number of samples to the error with that many, such as a chance of failure.
        risk: The largest error that is acceptable.
        multiple: Only multiples of this are tried.
        precision: The answer may be too large by this fraction.

    Returns:
        A multiple of `multiple` at which the error is at most `risk`.

    Raises:
        InputError: `risk`, `multiple` or `precision` is not positive, or the error is still above
            `risk` when the search would pass 2^50 samples.
    """
    check_positive(risk=risk, multiple=multiple, precision=precision)
    low, high = 0, 1
    while not error(high * multiple) <= risk:
        low, high = high, 16 * high
        if high * multiple > _MOST_SAMPLES:
            raise InputError(f"the error is still above {risk} with {low * multiple:.3g} samples")
    while high - low > max(1, precision * low):
        middle = max(low + 1, math.isqrt(low * high))
        low, high = (low, middle) if error(middle * multiple) <= risk else (middle, high)
    return high * multiple
