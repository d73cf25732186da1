"""Random tensors drawn through NumPy, whose streams are the same on every processor and device."""

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.segments import running_sum

_RESOLUTION = 2**36


def normal(rng: np.random.Generator, like: Tensor) -> Tensor:
    return torch.as_tensor(rng.standard_normal(tuple(like.shape))).to(like)


def uniform(rng: np.random.Generator, like: Tensor) -> Tensor:
    return torch.as_tensor(rng.random(tuple(like.shape))).to(like)


def choose(probs: Tensor, rng: np.random.Generator) -> Tensor:
    """One index from each distribution along the last axis."""
    cumulative = probs.cumsum(-1)
    total = cumulative[..., -1:]
    return (cumulative < (1 - uniform(rng, total)) * total).sum(-1)


class RowSampler:
    """Draws from chosen rows of a fixed table of distributions, in logarithmic time.

    Every row's cumulative probabilities are laid end to end as integers, so one binary search
    serves a whole batch and an outcome of probability zero is never drawn.
    """

    def __init__(self, table: Tensor) -> None:
        rows, self._outcomes = table.nonzero(as_tuple=True)
        shares = table[rows, self._outcomes].double() / table.sum(-1)[rows]
        sizes = torch.bincount(rows)
        ends = sizes.cumsum(0)
        steps = (running_sum(shares, rows, ends - sizes) * _RESOLUTION).round().long()
        steps[ends - 1] = _RESOLUTION
        self._keys = rows * _RESOLUTION + steps.clamp(max=_RESOLUTION)

    def __call__(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        draws = torch.as_tensor(rng.integers(_RESOLUTION, size=len(rows)), device=rows.device)
        return self._outcomes[
            torch.searchsorted(self._keys, rows * _RESOLUTION + draws, right=True)
        ]


def check_distributions(name: str, probs: Tensor) -> None:
    """Raise unless `probs` is non-negative and sums to one along its last axis."""
    totals = probs.sum(-1)
    bad = ~((totals - 1).abs() <= 1e-5) | (probs.amin(-1) < 0)
    if bad.any():
        index = bad.nonzero()[0].tolist()
        raise InputError(
            f"{name}{index or ''} must be non-negative and sum to 1, but its least entry is "
            f"{probs[*index].min():g} and its sum is {totals[*index]:g}"
        )
