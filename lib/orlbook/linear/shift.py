"""How well data cover the features, and how far the next features stray from them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orlbook.fitting.regression import invertible
from orlbook.linear.sample import Sample


def coverage(covariance: Tensor) -> Tensor:
    """How well the data cover their thinnest direction: the least eigenvalue of Lambda.

    Args:
        covariance: [..., d, d], Lambda = mean phi phi^T, such as `Sample.covariance`.

    Returns:
        [...], never negative. With |phi| <= 1 it is at most 1 / d.
    """
    return torch.linalg.eigvalsh(covariance)[..., 0].clamp(min=0)


def leverage(features: Tensor, covariance: Tensor) -> Tensor:
    """How far each feature vector lies from the data: phi^T Lambda^-1 phi.

    A regression on N draws with unit noise predicts at phi with the variance leverage / N. Over
    the data behind Lambda its mean is d.

    Args:
        features: [..., n, d], the points at which to predict. They need not be among the data.
        covariance: [..., d, d], Lambda = mean phi phi^T, such as `Sample.covariance`.

    Returns:
        [..., n], one leverage for each row of `features`.

    Raises:
        InputError: `covariance` is singular or not finite.
    """
    return (features @ whitener(covariance)).square().sum(-1)


def shift_coefficient(covariance: Tensor, next_covariance: Tensor) -> Tensor:
    """The least C >= 1 such that C Lambda - Lambda-bar is positive semidefinite.

    That is the largest ratio x^T Lambda-bar x / x^T Lambda x over all directions x, or 1.

    Args:
        covariance: [..., d, d], Lambda = mean phi phi^T, such as `Sample.covariance`.
        next_covariance: [..., d, d], Lambda-bar, the same for the next features.

    Returns:
        [...], C. It is 1 if the next features are in no direction larger than the data's.

    Raises:
        InputError: `covariance` is singular or not finite.
    """
    w = whitener(covariance)
    return torch.linalg.eigvalsh(w.mT @ next_covariance @ w)[..., -1].clamp(min=1)


def shift_coefficients(levels: Sequence[Sample], start: Tensor) -> Tensor:
    """Each level's `shift_coefficient`, as in Wang, Foster and Kakade (2021), Theorem 5.2.

    Lambda-bar_1 comes from the [d] `start` features, and Lambda-bar_{h+1} from the successors of
    level h.

    Args:
        levels: One sample for each step, first step first, as `Problem.sample` returns them.
        start: [d], the features at which the value is read, such as `Problem.start_features`.

    Returns:
        [..., H], C_1, ..., C_H, each at least 1.

    Raises:
        InputError: The covariance of some level is singular or not finite.
    """
    arriving = [start.outer(start), *(level.next_covariance for level in levels[:-1])]
    found = map(shift_coefficient, (level.covariance for level in levels), arriving)
    return torch.stack(torch.broadcast_tensors(*found), -1)


def whitener(covariance: Tensor, ridge: float = 0.0) -> Tensor:
    """[..., d, d], a matrix W with W^T (Lambda + ridge I) W = I."""
    values, vectors = torch.linalg.eigh(invertible(covariance, ridge))
    return vectors * values.rsqrt()[..., None, :]
