"""A lower bound on the value that holds for any sample size and any weights."""

import math

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.segments import sum_by
from orlbook.fitting.folds import deal
from orlbook.ope.importance import by_block, weighted_sums
from orlbook.ope.weights import Weights

_MAX_BLOCKS = 10_000


def lower_bound(
    weights: Weights,
    rng: np.random.Generator,
    *,
    gamma: float,
    reward_range: tuple[float, float],
    confidence: float = 0.95,
) -> float:
    """A number that the target's value exceeds with probability `confidence` or more.

    Shifting rewards by the least possible one makes each episode's PDIS estimate non-negative, and
    the mean of non-negative numbers can be bounded from below with no assumption on their tail
    (Thomas, Theocharous and Ghavamzadeh, 2015). Missing support only lowers the bound.

    It assumes that the logged propensities are right and that episodes, or groups, are
    independent. If rewards can be negative, it also assumes that no episode can be longer than the
    log's longest.

    `reward_range` is that of one step, known beforehand and not read off the log. Its upper end may
    be infinite.
    """
    log, (low, high) = weights.log, reward_range
    least, most = float(log.reward.min()), float(log.reward.max())
    if not -math.inf < low <= least <= most <= high:
        raise InputError(
            f"reward_range is [{low:g}, {high:g}], but the rewards of {log.source} run from "
            f"{least:g} to {most:g}."
        )
    floor = min(low, 0.0)  # an episode that has ended pays zero
    discounts = gamma ** torch.arange(log.max_length, device=log.device).to(log.reward)
    after_end = (discounts.sum() - discounts.cumsum(0)).clamp(min=0)[log.lengths - 1]
    shifted = weighted_sums(weights, by_block(log.reward - floor), gamma)
    shifted -= floor * weights.log_final.exp() * after_end
    block, n_blocks = deal(log, _MAX_BLOCKS, rng)
    x = sum_by(shifted.nan_to_num(0.0, posinf=0.0), block, n_blocks) * n_blocks / log.n_episodes
    bound = _mean_by_betting(x, 1 - confidence) + floor * float(discounts.sum())
    return min(bound, max(high, high * float(discounts.sum())))


def _mean_by_betting(x: Tensor, risk: float) -> float:
    """The largest mean m that the non-negative `x` refute (Waudby-Smith and Ramdas, 2024).

    If the mean were m or less, a gambler who stakes a fixed share of their wealth on each x / m
    would expect no gain, and would multiply it by 1 / risk with probability `risk` at most. We
    average over stakes, and bisect on m.
    """
    stakes = torch.cat([0.5 ** torch.arange(1, 11), torch.tensor([0.75, 0.95])]).to(x)[:, None]
    low, high = 0.0, float(x.mean())
    for _ in range(60 if high > 0 else 0):
        mean = (low + high) / 2
        log_wealth = (stakes * (x / mean - 1)).log1p().sum(-1).logsumexp(0) - math.log(len(stakes))
        low, high = (mean, high) if log_wealth >= -math.log(risk) else (low, mean)
    return low
