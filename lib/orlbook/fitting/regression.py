"""The one linear regression routine."""

import torch
from torch import Tensor

from orlbook._utils.errors import InputError


def least_squares(
    features: Tensor, targets: Tensor, *, ridge: float = 0.0, weights: Tensor | None = None
) -> Tensor:
    """Ridge regression: theta = (X^T X / n + ridge I)^-1 X^T y / n.

    Args:
        features: [..., n, d]. Leading axes are independent problems, and one of length 1 is shared.
        targets: [..., n], or [..., n, k] for k regressions on the same features.
        ridge: Added to the covariance after averaging.
        weights: [..., n], how many times each row counts. Only their proportions matter.

    Returns:
        [..., d] or [..., d, k]. A singular covariance is an error, never a pseudo-inverse.

    Raises:
        InputError: `targets` or `weights` does not have n rows, `weights` has a negative entry or
            is all zero, `ridge` is negative, or the covariance plus the ridge is singular or not
            finite.
    """
    single = targets.ndim < features.ndim
    moments = mean_outer(features, targets[..., None] if single else targets, weights)
    theta = torch.linalg.solve(invertible(mean_outer(features, features, weights), ridge), moments)
    return theta[..., 0] if single else theta


def mean_outer(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """[..., d, k], the mean of x y^T over the rows of [..., n, d] and [..., n, k]."""
    n = x.shape[-2]
    if y.ndim < 2 or y.shape[-2] != n:
        raise InputError(f"there are {n} rows of features, but the targets are {list(y.shape)}")
    if weights is None:
        return x.mT @ y / max(n, 1)
    total = weights.sum(-1, keepdim=True)
    if weights.shape[-1:] != (n,) or not ((weights >= 0).all() and (total > 0).all()):
        raise InputError(f"weights must be {n} numbers, none negative and not all zero")
    return (x * (weights / total)[..., None]).mT @ y


def invertible(covariance: Tensor, ridge: float = 0.0) -> Tensor:
    """covariance + ridge I, or an error that says why it has no inverse."""
    if not ridge >= 0:
        raise InputError(f"ridge must not be negative, got {ridge}")
    if not covariance.isfinite().all():
        raise InputError("the covariance of the features is not finite: look for missing values")
    d = covariance.shape[-1]
    covariance = covariance + ridge * torch.eye(d, dtype=covariance.dtype, device=covariance.device)
    rank = int(torch.linalg.matrix_rank(covariance, hermitian=True).min())
    if rank < d:
        raise InputError(
            f"the covariance of the features is singular: the data span {rank} of {d} directions. "
            "Drop redundant features, collect broader data or raise `ridge`."
        )
    return covariance
