"""Ways to keep an actor near the log: a cloning term, weighted cloning, MMD, a multiplier."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from orlbook._utils.errors import InputError, check_positive
from orlbook.fitting.trainer import Objective
from orlbook.learners.replay import Batch
from orlbook.learners.settings import ActorCriticSettings, NonNegative, Positive, suited

# A deterministic behavior policy could otherwise be cloned so well that the pull had no limit.
_LEAST_ERROR = 1e-4
_LEARNING_RATE = 3e-3


@dataclass(frozen=True, kw_only=True)
class AnchoredSettings(ActorCriticSettings):
    """A pull of the actor towards the logged actions, which is no part of the papers' losses.

    A critic is least accurate in rare states. There its slope can be large and wrong, and an actor
    that follows it leaves the log's actions where a mistake costs the most. A penalty or a
    constraint on the average over states does not notice. This term grows with the square of the
    distance, in every state alike.

    Attributes:
        cloning_weight: The weight of that term in the actor's loss. The papers have 0. At 1 it is
            the log-likelihood of the logged actions. By default, the log's strictness in its unit.
        multiplier_learning_rate: Adam's, for the logarithm of each weight that is learned. The
            default is ten times most papers', to suit short runs.
    """

    cloning_weight: NonNegative = suited(lambda needs: needs.weight)
    multiplier_learning_rate: Positive = _LEARNING_RATE


def cloning_loss(chosen: Tensor, batch: Batch) -> Tensor:
    """[M, B], the negative log-likelihood of the logged actions under a normal about `chosen`.

    Its variance is the one that fits the batch best, so it pulls hard on a narrow log and weakly on
    a broad one. With a constant dropped, its mean is d/2 log mean (chosen - logged)^2.
    """
    error = (chosen - batch.action).square()
    usual = batch.mean(error.detach())[:, None]
    variance = usual + _LEAST_ERROR
    return error.shape[-1] / 2 * (variance.log() + (error.mean(-1) - usual) / variance)


def weighted_cloning_loss(
    policy: Any,
    action: Tensor,
    advantage: Tensor,
    *,
    temperature: float,
    limits: tuple[float, float] = (0.0, 100.0),
) -> Tensor:
    """[M, B], -w log pi(a|s), with w = exp(A / temperature) within limits and no gradient."""
    weight = (advantage.detach() / temperature).exp().clamp(*limits)
    return -weight * policy.log_prob(action)


Kernel = Literal["laplacian", "gaussian"]


def squared_mmd(x: Tensor, y: Tensor, *, bandwidth: float, kernel: Kernel = "laplacian") -> Tensor:
    """MMD^2 = mean k(x, x') - 2 mean k(x, y) + mean k(y, y') (Gretton et al., 2012).

    The Laplacian kernel is exp(-|x - y|_1 / bandwidth) and the Gaussian one
    exp(-|x - y|^2 / (2 bandwidth^2)). Diagonal terms are kept, as in BEAR, so the estimate is never
    negative and is biased upwards by about the spread of each sample divided by its size.

    Args:
        x: [n, ..., d] samples. The middle axes are separate problems, such as states.
        y: [m, ..., d] samples.
        bandwidth: The distance over which the kernel fades.
        kernel: `laplacian` or `gaussian`.

    Returns:
        [...] estimates.

    Raises:
        InputError: If the bandwidth is not positive, or the kernel is unknown.
    """
    check_positive(bandwidth=bandwidth)
    if kernel not in ("laplacian", "gaussian"):
        raise InputError(f"kernel must be 'laplacian' or 'gaussian', got {kernel!r}")

    def mean_kernel(a: Tensor, b: Tensor) -> Tensor:
        gap = (a[:, None] - b) / bandwidth
        distance = gap.abs() if kernel == "laplacian" else gap.square() / 2
        # k - 1 in place of k: the ones cancel, and small distances keep their digits.
        return (-distance.sum(-1)).expm1().mean((0, 1))

    return (mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)).clamp(min=0)


_LOG_RANGE = (-12.0, 12.0)


class Multiplier(nn.Module):
    """One weight per seed, for a constraint on a batch's mean, written as violation <= 0.

    A loss calls `charge(violation)`. If the weight is learned, its own objective then ascends its
    logarithm along that violation, so it grows while the constraint is broken.
    """

    violation: Tensor

    def __init__(
        self, initial: float, members: int, *, learned: bool = True, rate: float = _LEARNING_RATE
    ) -> None:
        super().__init__()
        self._rate = rate
        start = math.log(initial) if initial else -math.inf
        self.log_weight = nn.Parameter(torch.full((members,), start), requires_grad=learned)
        self.register_buffer("violation", torch.zeros(members), persistent=False)

    @property
    def weight(self) -> Tensor:
        """[M], with no gradient."""
        return self.log_weight.detach().exp()

    def charge(self, violation: Tensor) -> Tensor:
        """[M, 1], the weight times the [M] violation, which every row pays alike."""
        self.violation.copy_(violation.detach())
        return (self.weight * violation)[:, None]

    def lagrangian(self, loss: Tensor, violation: Tensor) -> Tensor:
        """[M, B], (loss + weight violation) / (1 + weight).

        The divisor does not move the minimum. It keeps the gradient's size steady while the weight
        climbs, which Adam would otherwise answer with steps several times too long.
        """
        divisor = 1 + self.weight[:, None]
        return loss / divisor + self.charge(violation) / divisor

    def loss(self, batch: Any) -> Tensor:
        # A constraint that is slack, or cannot be met, would drive the logarithm off for ever.
        self.log_weight.detach().clamp_(*_LOG_RANGE)
        return -self.log_weight * self.violation

    def objectives(self, name: str) -> list[Objective]:
        if not self.log_weight.requires_grad:
            return []
        return [Objective(name, self.loss, [self.log_weight], self._rate)]


class WarmUp(nn.Module):
    """Counts a loss's calls on the device, so that a compiled step can change over."""

    count: Tensor

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.register_buffer("count", torch.zeros(()), persistent=steps > 0)

    def forward(self, at_first: Tensor, later: Tensor) -> Tensor:
        return torch.where(self.count.add_(1) <= self.steps, at_first, later)
