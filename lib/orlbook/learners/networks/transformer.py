"""A small causal transformer from the last steps of an episode to an action, for M seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP
from orlbook.learners.networks.actors import FORBIDDEN, Actor, Family


class _Block(nn.Module):
    """One head of attention, with a learned bias for each distance; then a ReLU layer."""

    def __init__(
        self, width: int, hidden: int, context: int, rng: np.random.Generator, members: int
    ) -> None:
        super().__init__()
        self.projections = MLP((width, 2 * width), rng, members=members)
        self.feed_forward = MLP((width, hidden, width), rng, members=members)
        self.by_distance = nn.Parameter(torch.zeros(members, 1, context))

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        """[M, n K, width]. `hidden` is [M, n, K, K]: the steps that each step may not look at."""
        _, n, length, _ = hidden.shape
        # With one head, the queries' projection can stand for the keys' too.
        key = _normed(x).unflatten(1, (n, length))
        query, value = self.projections(key.flatten(1, 2)).unflatten(1, (n, length)).chunk(2, -1)
        steps = torch.arange(length, device=x.device)
        bias = self.by_distance[..., (steps[:, None] - steps).clamp(min=0)]
        scores = (query @ key.mT / query.shape[-1] ** 0.5 + bias).masked_fill(hidden, FORBIDDEN)
        x = x + (scores.softmax(-1) @ value).flatten(1, 2)
        return x + self.feed_forward(_normed(x))


class Transformer(nn.Module):
    """It has a block for each of `hidden_sizes`, and tokens as wide as the first.

    A step is one token: its cues, and its state. The state also goes straight to the last layer.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        *,
        n_cues: int,
        n_inputs: int,
        n_actions: int,
        hidden_sizes: Sequence[int],
        context: int,
        family: Family,
        masked: bool,
        members: int = 1,
    ) -> None:
        super().__init__()
        width = hidden_sizes[0]
        self.embedding = MLP((n_cues + n_inputs, width), rng, members=members)
        self.blocks = nn.ModuleList(_Block(width, x, context, rng, members) for x in hidden_sizes)
        last = MLP((width + n_inputs, n_actions), rng, members=members, last_scale=0.1)
        self.choice = Actor(last, family, masked=masked)

    def forward(self, cues: Tensor, state: Tensor, real: Tensor, *, last: bool = False) -> Any:
        """A distribution for each of the n K steps, or for the `last` of each of the n windows.

        Args:
            cues: [M, n, K, n_cues].
            state: [M, n, K, n_inputs].
            real: [M, n, K], False for the padding before an episode's first step.
            last: As above.
        """
        steps = torch.arange(real.shape[-1], device=real.device)
        hidden = (steps[:, None] < steps) | ~real[..., None, :]
        x = self.embedding(torch.cat([cues, state], -1).flatten(1, 2))
        for block in self.blocks:
            x = block(x, hidden)
        features = torch.cat([_normed(x).view(*real.shape, -1), state], -1)
        return self.choice(features[:, :, -1] if last else features.flatten(1, 2))


def _normed(x: Tensor) -> Tensor:
    return torch.layer_norm(x, x.shape[-1:])
