"""Sums over a log's episodes and steps. With episodes of one length, they need no index.

`shaped` turns [R] values into a layout's own form, without a copy. The other methods take those.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from orlbook._segments import logsumexp_by, running_sum, sum_by

if TYPE_CHECKING:
    from orlbook.logs._log import Log


@dataclass(frozen=True, eq=False)
class Ragged:
    """Values stay flat, [R]."""

    log: "Log"

    def shaped(self, x: Tensor) -> Tensor:
        return x

    def at_step(self, x: Tensor) -> Tensor:
        """One value for each step, [H], as an operand for shaped values."""
        return x.index_select(0, self.log.t)

    def sum_by_step(self, x: Tensor) -> Tensor:
        return sum_by(x, self.log.t, self.log.max_length)

    def logsumexp_by_step(self, x: Tensor) -> Tensor:
        return logsumexp_by(x, self.log.t, self.log.max_length)

    def discounted_sums(self, x: Tensor, discounts: Tensor) -> Tensor:
        """[N], sum_t discounts[t] x_t."""
        return self.log.sum_by_episode(self.at_step(discounts).mul_(x))

    def running_sum_(self, x: Tensor) -> Tensor:
        """Within each episode, of values that are finite or -inf. It may overwrite them."""
        log, never = self.log, x.isneginf()
        total = running_sum(x.masked_fill_(never, 0), log.episode, log.first)
        if never.any():
            total.masked_fill_(running_sum(never.int(), log.episode, log.first) > 0, -torch.inf)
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
