"""Finding a reward that would leave a network blind to all the others.

Rewards are scaled by their spread and never clipped, since a rare prize may be all that matters.
"""

import torch

from orlbook._utils.errors import InputError
from orlbook.logs import Log

# How many times farther from the median a reward must lie than all the nearer ones. The lesser
# ratio holds for a handful of cells that end no episode: goals and sales come more often, or last.
_LESSER_RATIO, _HANDFUL = 1e3, 5
_GREATER_RATIO, _LARGEST_SHARE = 1e6, 0.05
_ROUNDING = 1e-6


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
