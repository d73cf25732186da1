"""Sums over a log's episodes and steps. With episodes of one length, they need no index.

`shaped` turns [R] values into a layout's own form, without a copy. The other methods take those.
Long calculations go by `blocks` of whole episodes: fresh memory for an intermediate of a million
rows costs more than the arithmetic, while a block's is reused and stays in the cache.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from orlbook._utils.errors import check_gamma
from orlbook._utils.segments import running_sum, sum_by

_BLOCK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive episodes, and their own layout."""

    rows: slice
    episodes: slice
    layout: "Ragged | Rectangular"

    def of(self, x: Tensor) -> Tensor:
        """Its part of [R] values, shaped."""
        return self.layout.shaped(x[self.rows])


def _block_rows(x: Tensor) -> int:
    return _BLOCK_ROWS if x.is_cpu else len(x)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Values stay flat, [R]. The attributes are those of the log."""

    episode: Tensor
    t: Tensor
    first: Tensor
    max_length: int

    def shaped(self, x: Tensor) -> Tensor:
        return x

    def at_step(self, x: Tensor) -> Tensor:
        """One value for each step, [H], as an operand for shaped values."""
        return x.index_select(0, self.t)

    def sum_by_step(self, x: Tensor) -> Tensor:
        return sum_by(x, self.t, self.max_length)

    def add_by_step_(self, totals: Tensor, x: Tensor) -> None:
        totals.index_add_(0, self.t, x)

    def max_by_step(self, x: Tensor) -> Tensor:
        peaks = x.new_full((self.max_length,), -torch.inf)
        for block in self.blocks(x):
            peaks.scatter_reduce_(0, self.t[block.rows].long(), block.of(x), "amax")
        return peaks

    def blocks(self, x: Tensor) -> Iterator[Block]:
        """For values on the device of [R] `x`."""
        marks = torch.arange(0, len(x), _block_rows(x), device=x.device)
        cuts = self.episode[marks].unique()
        edges = [*zip(cuts.tolist(), self.first[cuts].tolist(), strict=True)]
        for (a, start), (b, stop) in pairwise([*edges, (len(self.first), len(x))]):
            rows = slice(start, stop)
            part = self.episode[rows] - a, self.t[rows], self.first[a:b] - start, self.max_length
            yield Block(rows, slice(a, b), Ragged(*part))

    def discounted_sums(self, x: Tensor, discounts: Tensor) -> Tensor:
        """[N], sum_t discounts[t] x_t."""
        return sum_by(self.at_step(discounts).mul_(x), self.episode, len(self.first))

    def running_sum_(self, x: Tensor) -> Tensor:
        """Within each episode, of values that are finite or -inf. It may overwrite them."""
        never = x.isneginf()
        total = running_sum(x.masked_fill_(never, 0), self.episode, self.first)
        if never.any():
            total.masked_fill_(running_sum(never.int(), self.episode, self.first) > 0, -torch.inf)
        return total


@dataclass(frozen=True, eq=False)
class Rectangular:
    """Values are viewed as [N, H]."""

    length: int

    def shaped(self, x: Tensor) -> Tensor:
        return x.view(-1, self.length)

    def at_step(self, x: Tensor) -> Tensor:
        return x

    def sum_by_step(self, x: Tensor) -> Tensor:
        return x.sum(0)

    def add_by_step_(self, totals: Tensor, x: Tensor) -> None:
        totals.add_(x.sum(0))

    def max_by_step(self, x: Tensor) -> Tensor:
        return x.amax(0)

    def blocks(self, x: Tensor) -> Iterator[Block]:
        size = max(_block_rows(x) // self.length, 1)
        for a in range(0, len(x) // self.length, size):
            yield Block(slice(a * self.length, (a + size) * self.length), slice(a, a + size), self)

    def discounted_sums(self, x: Tensor, discounts: Tensor) -> Tensor:
        return x @ discounts

    def running_sum_(self, x: Tensor) -> Tensor:
        return x.cumsum_(1)


def discounts(gamma: float, horizon: int, like: Tensor) -> Tensor:
    """[H], gamma^t."""
    check_gamma(gamma)
    return gamma ** torch.arange(horizon, dtype=like.dtype, device=like.device)
