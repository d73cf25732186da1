"""Sums over a log's episodes and steps. With episodes of one length, they need no index.

`shaped` turns [R] values into a layout's own form, without a copy. The other methods take those.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._segments import logsumexp_by, running_sum, sum_by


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

    def logsumexp_by_step(self, x: Tensor) -> Tensor:
        return logsumexp_by(x, self.t, self.max_length)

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

    def logsumexp_by_step(self, x: Tensor) -> Tensor:
        return x.logsumexp(0)

    def discounted_sums(self, x: Tensor, discounts: Tensor) -> Tensor:
        return x @ discounts

    def running_sum_(self, x: Tensor) -> Tensor:
        return x.cumsum_(1)
