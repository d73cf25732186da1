"""How well data cover the features, and how far the next features stray from them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orlbook.fitting import invertible
from orlbook.linear._sample import Sample


def coverage(covariance: Tensor) -> Tensor:
    """[...], the least eigenvalue of Lambda. With |phi| <= 1 it is at most 1 / d."""
    return torch.linalg.eigvalsh(covariance)[..., 0].clamp(min=0)


def leverage(features: Tensor, covariance: Tensor) -> Tensor:
    """[..., n], phi^T Lambda^-1 phi for each row of [..., n, d] features.

    A regression on N draws with unit noise predicts at phi with the variance leverage / N. Over
    the data behind Lambda its mean is d.
    """
    return (features @ whitener(covariance)).square().sum(-1)


def shift_coefficient(covariance: Tensor, next_covariance: Tensor) -> Tensor:
    """[...], the least C >= 1 such that C Lambda - Lambda-bar is positive semidefinite.

    That is the largest ratio x^T Lambda-bar x / x^T Lambda x over all directions x, or 1.
    """
    w = whitener(covariance)
    return torch.linalg.eigvalsh(w.mT @ next_covariance @ w)[..., -1].clamp(min=1)


def shift_coefficients(levels: Sequence[Sample], start: Tensor) -> Tensor:
    """[..., H], C_1, ..., C_H of Wang, Foster and Kakade (2021), Theorem 5.2.

    Lambda-bar_1 comes from the [d] `start` features, and Lambda-bar_{h+1} from the successors of
    level h.
    """
    arriving = [start.outer(start), *(level.next_covariance for level in levels[:-1])]
    found = map(shift_coefficient, (level.covariance for level in levels), arriving)
    return torch.stack(torch.broadcast_tensors(*found), -1)


def whitener(covariance: Tensor, ridge: float = 0.0) -> Tensor:
    """[..., d, d], a matrix W with W^T (Lambda + ridge I) W = I."""
    values, vectors = torch.linalg.eigh(invertible(covariance, ridge))
    return vectors * values.rsqrt()[..., None, :]
