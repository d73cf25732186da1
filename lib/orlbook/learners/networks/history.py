"""Heads that choose from an episode's last steps, and from the return that is asked of it."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.learners.networks.heads import Head


class Past(NamedTuple):
    """The last T steps of n episodes, the present one included.

    Attributes:
        state: [n, T, d], as a `Batch` holds them.
        to_go: [n, T], the return that was still asked for, in the log's units.
        t: [n, T], counted from the episode's start.
        previous: [n, T, k], the action before: scaled, or one-hot. It is zero at the start.
    """

    state: Tensor
    to_go: Tensor
    t: Tensor
    previous: Tensor


class HistoryHead(Head):
    """Called as any other head, it takes each state for the first of an episode.

    Attributes:
        context: The most steps that it looks at.
        best_return: What is asked for by default.
        n_actions: k.
    """

    context: int
    best_return: float
    n_actions: int

    @abstractmethod
    def after(self, past: Past) -> Any:
        """The distribution of the present action, [1, n, ...]."""

    def target(self, asked: Any) -> Tensor:
        """A user's `target_return`, as a scalar or [n]."""
        try:
            target = np.asarray(self.best_return if asked is None else asked, float)
        except (TypeError, ValueError):
            target = np.array(np.nan)
        if target.ndim > 1 or not (abs(target) < np.finfo(np.float32).max ** 0.5).all():
            raise InputError(
                f"target_return must be a finite number, or one for each episode; got {asked!r:.60}"
            )
        return torch.tensor(target)

    def forward(self, inputs: Tensor, previous: None) -> Any:
        zeros = inputs.new_zeros(len(inputs), 1)
        none = zeros[..., None].expand(-1, -1, self.n_actions)
        return self.after(Past(inputs[:, None], zeros + self.best_return, zeros, none))


class Remembering(Head):
    """A head with a memory, for one episode or n side by side. Each call is their next step."""

    def __init__(self, head: HistoryHead, target_return: Tensor) -> None:
        super().__init__()
        self.head, self.to_go, self.t = head, target_return, 0
        self.past: Past | None = None
        self._present: Past | None = None
        self._taken = torch.zeros(head.n_actions)

    def forward(self, inputs: Tensor, previous: None) -> Any:
        """Nothing is remembered until `advance`, so a call that fails leaves no trace."""
        n = len(inputs)
        if (expected := len(self.to_go) if self.to_go.ndim else n) != n:
            raise InputError(f"{expected} episodes are going on, and {n} states were given")
        now = inputs, self.to_go.expand(n), torch.full((n,), self.t), self._taken.expand(n, -1)
        parts = [x[:, None] for x in now]
        if self.past is not None:
            pairs = zip(self.past, parts, strict=True)
            parts = [torch.cat(pair, 1)[:, -self.head.context :] for pair in pairs]
        self._present = Past(*parts)
        return self.head.after(self._present)

    def advance(self, action: Tensor, reward: Tensor, going_on: Tensor) -> None:
        """With [n, k] actions as `Past` holds them, [n] rewards and [n] flags."""
        assert self._present is not None
        self.past = Past(*(x[going_on] for x in self._present))
        self.to_go, self._taken = (self.to_go - reward)[going_on], action[going_on]
        self.t += 1
