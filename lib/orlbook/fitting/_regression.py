"""The one linear regression routine."""

import torch
from torch import Tensor

from orlbook._errors import InputError


def least_squares(features: Tensor, targets: Tensor, *, ridge: float = 0.0) -> Tensor:
    """Ridge regression: theta = (X^T X / n + ridge I)^-1 X^T y / n.

    Args:
        features: [..., n, d]. Leading axes are independent problems.
        targets: [..., n], or [..., n, k] for k regressions on the same features.
        ridge: Added to the covariance after averaging.

    Returns:
        [..., d] or [..., d, k]. A singular covariance is an error, never a pseudo-inverse.
    """
    if ridge < 0:
        raise InputError(f"ridge must not be negative, got {ridge}")
    n, d = features.shape[-2:]
    identity = torch.eye(d, dtype=features.dtype, device=features.device)
    covariance = features.mT @ features / max(n, 1) + ridge * identity
    rank = int(torch.linalg.matrix_rank(covariance, hermitian=True).min())
    if rank < d:
        raise InputError(
            f"the covariance of the features is singular: the data span {rank} of {d} directions. "
            "Drop redundant features, collect broader data or raise `ridge`."
        )
    single = targets.ndim < features.ndim
    moments = features.mT @ (targets[..., None] if single else targets) / max(n, 1)
    theta = torch.linalg.solve(covariance, moments)
    return theta[..., 0] if single else theta
