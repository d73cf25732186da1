"""How well data cover the features, how far the next ones stray, and where best to sample."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook.fitting.regression import invertible, mean_outer
from orlbook.linear.sample import Sample

_MAX_ROUNDS = 100_000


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
    """[...], the largest ratio x^T Lambda-bar x / x^T Lambda x over all directions x, or 1."""
    w = whitener(covariance)
    return torch.linalg.eigvalsh(w.mT @ next_covariance @ w)[..., -1].clamp(min=1)


def shift_coefficients(levels: Sequence[Sample], start: Tensor) -> Tensor:
    """How far each level's features are shifted (Wang, Foster and Kakade, 2021, Theorem 5.2).

    C_h is the least C >= 1 such that C Lambda_h - Lambda-bar_h is positive semidefinite.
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


def optimal_design(features: Tensor, *, tolerance: float = 0.01) -> Tensor:
    """The G-optimal shares of the samples for [..., d] candidates, such as all [S, A] pairs.

    They minimize the largest leverage phi^T Lambda^-1 phi. No design gets that below d, and the
    best reaches it (Kiefer and Wolfowitz, 1960). Each round multiplies a candidate's share by its
    leverage over d, until the largest leverage is at most (1 + tolerance) d.

    Args:
        features: [..., d] floats, phi of each candidate. Together they must span all d directions.
        tolerance: The fraction by which the largest leverage may exceed d.

    Returns:
        Shares in the shape of the candidates, which sum to 1.

    Raises:
        InputError: `features` are not [..., d] finite floats that span all d directions, or
            `tolerance` is not positive.
        RuntimeError: The largest leverage is still too high after 100,000 rounds.
    """
    check_positive(tolerance=tolerance)
    if features.ndim < 2 or not features.is_floating_point():
        raise InputError(f"features must be [..., d] floats, got {list(features.shape)}")
    x, d = features.flatten(0, -2), features.shape[-1]
    # Leverages do not depend on the basis, and this one keeps every solve well conditioned.
    x = x @ whitener(mean_outer(x, x))
    shares = torch.full_like(x[:, 0], 1 / len(x))
    for _ in range(_MAX_ROUNDS):
        leverages = (x * torch.linalg.solve(x.T * shares @ x, x.T).T).sum(-1)
        if leverages.max() <= (1 + tolerance) * d:
            return shares.view(features.shape[:-1])
        shares = shares * leverages / (shares @ leverages)
    raise RuntimeError(f"the design did not converge in {_MAX_ROUNDS} iterations")
