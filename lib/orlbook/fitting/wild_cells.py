"""Cells so far out that a network, scaled to them, could not tell the others apart.

Those of a state are clipped. Rewards and actions never are, since a rare prize may be all that
matters, so they stop training instead.
"""

from dataclasses import replace

import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.logs import Log

# What is written for "no data", with either sign.
CODES = {10.0**k - 1 for k in range(2, 16)} | {2.0**k - i for k in (15, 16, 31, 32) for i in (0, 1)}
# A cell is wild if it is among the farthest twentieth, beyond a gap of this ratio in distance.
_WILD_RATIO, _WILD_SHARE = 50, 0.05
# How many times farther from the median a reward must lie than all the nearer ones. The lesser
# ratio holds for a handful of cells that end no episode: goals and sales come more often, or last.
_LESSER_RATIO, _HANDFUL = 1e3, 5
_GREATER_RATIO, _LARGEST_SHARE = 1e6, 0.05
_ROUNDING = 1e-6


def tame_range(x: Tensor) -> Tensor | None:
    """[2, d] limits beyond which the cells of [n, d] numbers are wild. None if no cell is.

    A column without wild cells has infinite limits. A long tail has no gap, so it is not wild.
    """
    if not x.numel():
        return None
    sample = x[:: 1 + len(x) // 2048].double()
    middle = sample.nanmedian(0).values
    usual = (sample - middle).abs().nanmedian(0).values
    farthest = torch.maximum(x.amax(0) - middle, middle - x.amin(0))
    reach = torch.full_like(middle, torch.inf)
    for i in (~(farthest <= _WILD_RATIO * usual)).nonzero()[:, 0].tolist():
        distance = (x[:, i].double() - middle[i]).abs()
        moved = distance[distance > 0]
        top = moved.topk(min(len(moved), int(_WILD_SHARE * len(moved)) + 1)).values
        for tame in top[1:][top[:-1] > _WILD_RATIO * top[1:]]:
            if top[0] > 1e4 * tame or not _are_amounts(x[distance > tame, i]):
                reach[i] = 2 * tame
    middle = middle.nan_to_num()
    return torch.stack([middle - reach, middle + reach]) if reach.isfinite().any() else None


def _are_amounts(cells: Tensor) -> bool:
    """Ten or more that vary, and hold no code, are a second kind of row, such as big accounts."""
    values = cells.unique().abs().tolist()
    return len(cells) >= 10 and len(values) > 1 and CODES.isdisjoint(values)


def tamed(log: Log) -> Log:
    """With wild cells clipped as the encoder clips them, so that they do not set the scales."""
    clipped = {}
    for name in "state", "next_state", "action":
        x = getattr(log, name)
        if x is not None and x.is_floating_point() and (limits := tame_range(x)) is not None:
            clipped[name] = x.clamp(*limits.to(x))
    return replace(log, **clipped) if clipped else log


def check_no_wild_action(log: Log) -> None:
    if log.discrete_actions or log.action_bounds is not None:
        return
    if (limits := tame_range(log.action)) is not None:
        row, i = ((log.action < limits[0]) | (log.action > limits[1])).nonzero()[0].tolist()
        raise InputError(
            f"{log.source} has the action {float(log.action[row, i]):.10g} in "
            f"{log.action_space.names[i]!r}, so far out that a network could not tell the "
            "others apart. Correct that cell or, if it is real, give action_bounds."
        )


def check_no_wild_reward(log: Log) -> None:
    distance = (log.reward - log.reward.median()).abs()
    top, rows = distance.topk(int(_LARGEST_SHARE * len(distance)) + 1)
    goal = log.terminated[rows] & (log.max_length > 1)
    few = torch.arange(len(top), device=log.device) < _HANDFUL
    ratio = torch.where(few & (goal.cumsum(0) == 0), _LESSER_RATIO, _GREATER_RATIO)
    gaps = ((top > ratio * top.roll(-1)) & (top.roll(-1) > _ROUNDING)).nonzero()
    if len(gaps):
        count = int(gaps[-1]) + 1
        raise InputError(
            f"{log.source} has the reward {float(log.reward[rows[0]]):.10g}. Of its rewards, "
            f"{count:,} lie so far out that a network could not tell the others apart, which are "
            f"within {float(top[count]):.3g} of their median. Correct those cells. If they are "
            "real, cap them, or set the others to zero."
        )
