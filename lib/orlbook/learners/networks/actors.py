"""Actors, and what they return: a distribution over scaled actions for each state of a batch.

Continuous actions are [..., d] in [-1, 1]. `sample(noise, n)` puts n draws on a new first axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from orlbook.fitting.networks import MLP, in_chunks
from orlbook.fitting.noise import Noise
from orlbook.policies.continuous import gaussian_log_density

Family = Literal["categorical", "point", "gaussian", "squashed"]
_LOG_STD_RANGE = (-5.0, 2.0)
# Logged actions often sit on a bound, where the inverse of tanh is infinite.
_EDGE = 0.999
# Finite, so that a probability of zero times it is zero.
FORBIDDEN = -1e9


def within_masks(scores: Tensor, state: Tensor) -> Tensor:
    """[..., A] logits or values, with those that the state's last A inputs forbid out of reach."""
    return scores.masked_fill(state[..., -scores.shape[-1] :] == 0, FORBIDDEN)


@dataclass(frozen=True, eq=False)
class Categorical:
    logits: Tensor

    @property
    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.logits.log_softmax(-1).gather(-1, action[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Point:
    """A deterministic action."""

    mode: Tensor


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent normals. An action on a bound has a finite density, which suits cloning."""

    mode: Tensor
    log_std: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        return gaussian_log_density(action, self.mode, self.log_std)

    def sample(self, noise: Noise, *n: int) -> Tensor:
        """Reparameterized draws, clipped to the range that the critic has seen."""
        return (self.mode + self.log_std.exp() * noise.normal(*n, *self.mode.shape)).clamp(-1, 1)

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self || other) = log(s' / s) + (s^2 + (m - m')^2) / (2 s'^2) - 1/2, summed."""
        log_ratio = self.log_std - other.log_std
        gap = (self.mode - other.mode) * (-other.log_std).exp()
        return (0.5 * ((2 * log_ratio).exp() + gap.square() - 1) - log_ratio).sum(-1)


@dataclass(frozen=True, eq=False)
class SquashedGaussian:
    """a = tanh(u) with u normal (Haarnoja et al., 2018).

    log pi(a) = log N(u) - sum log(1 - tanh(u)^2). The second term is computed as
    2 (log 2 - u - softplus(-2u)), which stays exact where tanh(u) rounds to 1.
    """

    mean: Tensor
    log_std: Tensor

    @property
    def mode(self) -> Tensor:
        """The median of each coordinate, which is what SAC deploys."""
        return self.mean.tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_prob_before_tanh(action.clamp(-_EDGE, _EDGE).atanh())

    def log_prob_before_tanh(self, u: Tensor) -> Tensor:
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))
        return gaussian_log_density(u, self.mean, self.log_std) - log_slope.sum(-1)

    def sample_before_tanh(self, noise: Noise, *n: int) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), noise.normal(*n, *self.mean.shape))

    def sample(self, noise: Noise, *n: int) -> Tensor:
        return self.sample_before_tanh(noise, *n).tanh()

    def sample_with_log_prob(self, noise: Noise, *n: int) -> tuple[Tensor, Tensor]:
        u = self.sample_before_tanh(noise, *n)
        return u.tanh(), self.log_prob_before_tanh(u)


@dataclass(frozen=True, eq=False)
class Pushforward:
    """a = f(s, z) with z normal, clipped. It can be sampled, but its density is not known.

    Attributes:
        network: f.
        state: [M, B, d].
        draws: [K, k], some fixed z.
    """

    network: Callable[[Tensor], Tensor]
    state: Tensor
    draws: Tensor

    def at(self, z: Tensor) -> Tensor:
        return self.network(torch.cat([self.state, z], -1)).clamp(-1, 1)

    @property
    def mode(self) -> Tensor:
        """The fixed draw with most others near it. f(s, 0) may fall between two modes."""

        def densest(rows: Tensor) -> Tensor:
            state = self.state[:, rows, None].expand(-1, -1, len(self.draws), -1)
            pairs = torch.cat([state, self.draws.expand(*state.shape[:2], -1, -1)], -1)
            a = self.network(pairs.flatten(1, 2)).clamp(-1, 1).unflatten(1, (-1, len(self.draws)))
            centered = a - a.mean(-2, keepdim=True)
            lengths = centered.square().sum(-1, keepdim=True)
            gaps = lengths + lengths.mT - 2 * centered @ centered.mT
            bandwidth = gaps.mean((-2, -1), keepdim=True).clamp(min=1e-12) / 4
            best = (-gaps / bandwidth).exp().sum(-1).argmax(-1)
            return a.gather(-2, best[..., None, None].expand_as(a[..., :1, :]))[..., 0, :]

        rows = torch.arange(self.state.shape[1], device=self.state.device)
        return in_chunks(densest, rows, dim=1)


class Actor(nn.Module):
    """Maps [M, B, d] states to a distribution of the given family, for M seeds at once.

    A squashed actor's network gives a mean and a spread for each state. A Gaussian one has a
    single spread: fitted by likelihood, one that varied could give up on the hardest states.

    Args:
        net: From states to the distribution's parameters.
        family: `categorical`, `point`, `gaussian` or `squashed`.
        masked: Whether a state's last inputs say which actions are allowed.
    """

    def __init__(self, net: MLP, family: Family, *, masked: bool = False) -> None:
        super().__init__()
        self.net, self.family, self.masked = net, family, masked
        if family == "gaussian":
            self.log_std = nn.Parameter(torch.full_like(net.biases[-1], -1.0))

    def forward(self, state: Tensor) -> Any:
        output = self.net(state)
        match self.family:
            case "categorical":
                return Categorical(within_masks(output, state) if self.masked else output)
            case "point":
                return Point(output.tanh())
            case "gaussian":
                return Gaussian(output.tanh(), self.log_std.clamp(*_LOG_STD_RANGE))
            case "squashed":
                mean, log_std = output.chunk(2, -1)
                return SquashedGaussian(mean, log_std.clamp(*_LOG_STD_RANGE))
