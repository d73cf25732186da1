"""Critics: C copies of a Q-network for each of M seeds, run as one batched model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP
from orlbook.fitting.noise import Noise
from orlbook.learners.networks.actors import within_masks
from orlbook.learners.replay import Batch


class _Copies(nn.Module):
    def __init__(self, net: MLP, copies: int) -> None:
        super().__init__()
        self.net, self.copies = net, copies

    def _outputs(self, x: Tensor) -> Tensor:
        """[M, n, inputs] to [C, M, n, outputs]."""
        shared = x.expand(self.copies, *x.shape).flatten(0, 1)
        return self.net(shared).unflatten(0, (self.copies, -1))


class ContinuousCritic(_Copies):
    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[C, M, B] values, or [C, K, M, B] for [K, M, B, d] actions: K in each state."""
        if action.ndim == 3:
            return self._outputs(torch.cat([state, action], -1))[..., 0]
        return paired(self._outputs, state, action)[..., 0]

    def each_at_its_own(self, state: Tensor, action: Tensor) -> Tensor:
        """[C, M, B] values, for [C, M, B, d] actions: one for each copy."""
        pairs = torch.cat([state.expand(self.copies, -1, -1, -1), action], -1)
        return self.net(pairs.flatten(0, 1)).unflatten(0, (self.copies, -1))[..., 0]

    def first(self, state: Tensor, action: Tensor) -> Tensor:
        """[M, B] values by the first copy, without the work of the others."""
        return self.net.leading(torch.cat([state, action], -1))[..., 0]

    def expected(self, state: Tensor, policy: Any, noise: Noise) -> Tensor:
        """[M, B], E_{a ~ policy} min_j Q_j(s, a), from one draw."""
        return self(state, policy.sample(noise)).amin(0)


class DiscreteCritic(_Copies):
    def __init__(self, net: MLP, copies: int, *, masked: bool = False) -> None:
        super().__init__(net, copies)
        self.masked = masked

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[C, M, B] values."""
        return pick(self.every_action(state), action)

    def every_action(self, state: Tensor) -> Tensor:
        """[C, M, B, A] values. No maximum or softmax reaches an action that is not allowed."""
        return within_masks(self._outputs(state), state) if self.masked else self._outputs(state)

    def expected(self, state: Tensor, policy: Any, noise: Noise) -> Tensor:
        """[M, B], E_{a ~ policy} min_j Q_j(s, a), exactly."""
        return (policy.probs * self.every_action(state).amin(0)).sum(-1)


def paired(network: Callable[[Tensor], Tensor], state: Tensor, others: Tensor) -> Tensor:
    """[..., K, M, B, outputs], for [M, B, d] states beside each of [K, M, B, k] further inputs."""
    k = others.shape[0]
    pairs = torch.cat([state[:, None].expand(-1, k, -1, -1), others.transpose(0, 1)], -1)
    return network(pairs.flatten(1, 2)).unflatten(-2, (k, -1)).transpose(-4, -3)


def pick(q: Tensor, action: Tensor) -> Tensor:
    """[..., A] values at the given actions."""
    return q.gather(-1, action.expand(q.shape[:-1])[..., None])[..., 0]


def best_blend(q: Tensor, min_weight: float) -> Tensor:
    """[M, B], max_k [w min_j + (1 - w) max_j] of [C, K, M, B] values, as BCQ and BEAR back up."""
    return q.amax(0).lerp(q.amin(0), min_weight).amax(0)


def bellman_loss(q: Tensor, target: Tensor) -> Tensor:
    """[M, B], the sum over copies of 1/2 (Q - y)^2, from [C, M, B] values and [M, B] targets."""
    return 0.5 * (q - target).square().sum(0)


def relative_value(q: Tensor, zero: Tensor, batch: Batch) -> Tensor:
    """[M, B], Q / mean |Q| about the log's own zero, with no gradient through the divisor."""
    q = q - zero
    return q / batch.mean(q.detach().abs())[:, None]
