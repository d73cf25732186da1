"""Checks of what a log could have shown, and of what its interval takes for granted.

The spread of an estimate rests on the episodes that were drawn. It says nothing of a large weight
meeting a rare reward, if the two happen never to have met.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from orlbook._utils.segments import ratio, sum_by
from orlbook.logs import Log
from orlbook.ope.weights import Weights

_CERTAIN = 1 - 1e-6
_DRAWS_TO_BE_SEEN = 2.0
_STRETCHES, _ENOUGH = (2, 6, 20), 200_000


class Pairing(NamedTuple):
    """What to expect if any logged surprise could have met any weight of its step.

    Attributes:
        episodes: How many the variance would then rest on, as in `variance_count`.
        std_error: The standard error that the surprises would then cause.
    """

    episodes: float
    std_error: float


def row_shares(weights: Weights, gamma: float) -> Tensor:
    """[R], how far one more unit of each row's reward would move a weighted estimate."""
    log = weights.log
    share = weights.log_totals.sub(torch.arange(log.max_length).to(log.reward).xlogy(gamma))
    return share.index_select(0, log.t).neg_().add_(weights.log_w).exp_().nan_to_num_(0)


def pairing(log: Log, shares: Tensor, surprises: Tensor) -> Pairing:
    """`surprises` are rewards less what was expected, or a critic's residuals. Both are used up."""
    largest, size = float(shares.max()), float(surprises.norm(torch.inf))
    if not (0 < size < math.inf and 0 < largest < math.inf):
        return Pairing(log.n_episodes, 0.0)
    layout, rows = log.layout, torch.bincount(log.t)
    parts = layout.shaped(shares.div_(largest)), layout.shaped(surprises.div_(size))

    def next_moment() -> Tensor:
        weight, surprise = (layout.sum_by_step(x.square_()) for x in parts)
        return (weight * surprise / rows).sum()

    second, fourth = next_moment(), next_moment()
    return Pairing(float(ratio(second**2, fourth)), largest * size * float(second.sqrt()))


def unseen_shares(weights: Weights, ratios: Tensor, gamma: float) -> tuple[float, float, float]:
    """How much of a target over discrete actions goes where the logger could not, or hardly, go.

    A row with the probability p leaves the room 1 - p for all other actions, of which the target
    wants 1 - pi. Returns the share of its decisions that get no room; their discounted number in
    an episode; and that number with the tightest rooms added, up to two draws from them all.
    """
    log = weights.log
    assert log.behavior_prob is not None
    rows = (log.behavior_prob > 0.9).nonzero()[:, 0]
    prob, t = log.behavior_prob[rows], log.t[rows]
    before = torch.where(
        t > 0, weights.log_w[rows - 1] - weights.log_totals[t - 1], -math.log(log.n_episodes)
    )
    reach = before.exp().nan_to_num(0) * gamma ** t.to(prob)
    wanted = reach * (1 - prob * ratios[rows]).clamp(min=0)
    room = (1 - prob).clamp(min=0)
    order = (room / wanted).nan_to_num(torch.inf).argsort()
    tight = order[room[order].cumsum(0) <= _DRAWS_TO_BE_SEEN]
    decisions = float(log.discounted(torch.ones_like(log.reward), gamma).sum()) / log.n_episodes
    forced = float(wanted[prob > _CERTAIN].sum())
    return min(forced / decisions, 1.0), forced, float(wanted[tight].sum())


def reward_tail(values: Tensor) -> float:
    """Hill's estimate of k, where P(|x - median| > x) falls like x^(-1/k), as in `tail_index`.

    Values that repeat, such as clicks and prices, are taken to be bounded, and count once.
    """
    values = values[:: 1 + len(values) // _ENOUGH]
    sizes = (values - values.median()).abs()
    largest = sizes.topk(min(len(sizes), 5000)).values
    top = largest[largest > 0].unique_consecutive()
    count = int(min(len(top) / 4, 1.5 * float((sizes > 0).sum()) ** 0.5))
    return float((top[:count] / top[count]).log().mean()) if count >= 5 else math.nan


def drift(log: Log, surprises: Tensor) -> float:
    """Evidence that [R] surprises change along the log's episodes, as a z-score.

    The episodes are cut into stretches, few or many, and each one's mean is compared with the rest.
    """
    x = log.sum_by_episode(surprises)
    if log.group is not None:
        distinct, unit = log.group.unique(return_inverse=True)
        x = x - (sum_by(x, unit, len(distinct)) / torch.bincount(unit))[unit]
    x, scores = x - x.mean(), [0.0]
    for parts in (parts for parts in _STRETCHES if len(x) >= 10 * parts and x.any()):
        stretches = x.tensor_split(parts)
        totals = torch.stack([part.sum() for part in stretches])
        spreads = torch.stack([part @ part for part in stretches])
        chi, free = float((totals**2 / spreads.clamp(min=spreads.mean())).sum()), parts - 1
        # Wilson and Hilferty's cube root makes a chi-squared nearly normal.
        scores.append(((chi / free) ** (1 / 3) - 1 + 2 / (9 * free)) / math.sqrt(2 / (9 * free)))
    return max(scores)
