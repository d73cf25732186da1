"""Policy evaluation by repeated regression, and the operator that carries its errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orlbook._errors import InputError, check_gamma, check_positive
from orlbook.linear._sample import Sample


def lspe(levels: Sequence[Sample], *, ridge: float = 0.0) -> Tensor:
    """Least-squares policy evaluation, undiscounted, with one sample for each of H levels.

        theta_h = (sum phi phi^T + ridge I)^-1 sum phi (r + phi-bar^T theta_{h+1}),  theta_{H+1} = 0

    As in Wang, Foster and Kakade (2021), `ridge` is added to the sum, not to the mean.

    Returns:
        [..., H, d]. The estimate of the value is the start's features times theta_1.
    """
    if not levels:
        raise InputError("levels must hold at least one sample")
    thetas: list[Tensor] = []
    for level in reversed(levels):
        y = level.rewards[..., None]
        if thetas:
            y = y + level.next_features @ thetas[-1]
        thetas.append(level.regress(y, ridge=ridge / level.size))
    return torch.cat(torch.broadcast_tensors(*reversed(thetas)), -1).mT


def fitted_q_iteration(
    sample: Sample, *, gamma: float, n_iterations: int, ridge: float = 0.0
) -> Tensor:
    """Linear fitted Q-iteration for a fixed policy: linear FQE, with no maximum over actions.

        theta_t = (Lambda + ridge I)^-1 mean phi (r + gamma phi-bar^T theta_{t-1}),  theta_0 = 0

    As in Wang, Wu, Salakhutdinov and Kakade (2021), `ridge` is added to the mean.

    Returns:
        [..., T, d], theta_1, ..., theta_T. They converge for every reward exactly when gamma times
        the spectral radius of `amplification` is below 1.
    """
    check_gamma(gamma)
    check_positive(n_iterations=n_iterations)
    first = sample.regress(sample.rewards[..., None], ridge=ridge)
    step = gamma * amplification(sample, ridge=ridge)
    thetas = [first]
    for _ in range(n_iterations - 1):
        thetas.append(first + step @ thetas[-1])
    return torch.cat(torch.broadcast_tensors(*thetas), -1).mT


def amplification(sample: Sample, *, ridge: float = 0.0) -> Tensor:
    """[..., d, d], L = (Lambda + ridge I)^-1 mean phi phi-bar^T.

    Each round of fitted Q-iteration multiplies the error that it inherits by gamma L.
    """
    return sample.regress(sample.next_features, ridge=ridge)


def spectral_radius(matrix: Tensor) -> Tensor:
    """[...], the largest modulus of an eigenvalue: the rate at which powers grow in the end."""
    return torch.linalg.eigvals(matrix).abs().amax(-1)
