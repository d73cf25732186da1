"""Pushing a puck across a table, seen from above as a small picture."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError, check_positive

_SIZE, _RADIUS, _STRIDE, _SUBSTEPS = 16, 1.5, 2.5, 5


@dataclass(frozen=True)
class Pushing:
    """A round hand and a round puck on a table of 16 x 16 pixels, many tables at once.

    A state is [n, 2, 2]: the (x, y) of the hand and of the puck, in pixels. An action in [-1, 1]^2
    moves the hand by up to 2.5 pixels each way. The puck gives way along the line between their
    centers, and stops when the hand does. There are no rewards.
    """

    def reset(self, n: int, rng: np.random.Generator) -> Tensor:
        """The puck near the middle, and the hand close by on any side."""
        puck = torch.as_tensor(rng.uniform(5.5, 9.5, (n, 2)), dtype=torch.float32)
        return torch.stack([puck + _offsets(n, 3.1, 4.0, rng), puck], 1)

    def goals(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        """[n, 2] places for the puck, 3 to 4 pixels away in any direction."""
        return state[:, 1] + _offsets(len(state), 3.0, 4.0, rng).to(state)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        """The next states, under [n, 2] actions."""
        if action.shape != (len(state), 2):
            raise InputError(f"action must be [{len(state)}, 2], got {list(action.shape)}")
        hand, puck = state.unbind(1)
        for _ in range(_SUBSTEPS):
            hand = (hand + _STRIDE / _SUBSTEPS * action.to(state).clamp(-1, 1)).clamp(0, _SIZE - 1)
            apart = puck - hand
            distance = apart.norm(dim=-1, keepdim=True).clamp(min=1e-6)
            puck = (puck + apart * (2 * _RADIUS / distance - 1).clamp(min=0)).clamp(0, _SIZE - 1)
        return torch.stack([hand, puck], 1)

    def render(self, state: Tensor) -> Tensor:
        """[..., 2, 16, 16] pictures in two colors, the hand's and the puck's, with soft edges."""
        pixels = torch.arange(_SIZE, dtype=state.dtype, device=state.device)
        x, y = state[..., None, None].unbind(-3)
        return (_RADIUS + 0.5 - torch.hypot(pixels - x, pixels[:, None] - y)).clamp(0, 1)

    def film(
        self, n_videos: int, rng: np.random.Generator, *, length: int = 6
    ) -> tuple[Tensor, Tensor]:
        """[n, length + 1, 2, 16, 16] frames, and the [n, length, 2] random actions behind them."""
        check_positive(n_videos=n_videos, length=length)
        states = [self.reset(n_videos, rng)]
        actions = torch.as_tensor(rng.uniform(-1, 1, (n_videos, length, 2)), dtype=torch.float32)
        for action in actions.unbind(1):
            states.append(self.step(states[-1], action))
        return self.render(torch.stack(states, 1)), actions


def _offsets(n: int, least: float, most: float, rng: np.random.Generator) -> Tensor:
    angle, distance = rng.uniform(0, 2 * math.pi, n), rng.uniform(least, most, (n, 1))
    return torch.as_tensor(distance * np.stack([np.cos(angle), np.sin(angle)], 1)).float()
