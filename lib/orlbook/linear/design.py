"""Where to take samples, so that a linear fit is good everywhere."""

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook.fitting.regression import mean_outer
from orlbook.linear.shift import whitener


def optimal_design(
    features: Tensor, *, tolerance: float = 0.01, max_iterations: int = 100_000
) -> Tensor:
    """The G-optimal shares of the samples for [..., d] candidates, such as all [S, A] pairs.

    They minimize the largest leverage phi^T Lambda^-1 phi. No design gets that below d, and the
    best reaches it (Kiefer and Wolfowitz, 1960). Each round multiplies a candidate's share by its
    leverage over d, until the largest leverage is at most (1 + tolerance) d.

    Args:
        features: [..., d] floats, phi of each candidate. Together they must span all d directions.
        tolerance: The fraction by which the largest leverage may exceed d.
        max_iterations: The number of rounds after which to give up.

    Returns:
        Shares in the shape of the candidates, which sum to 1.

    Raises:
        InputError: `features` are not [..., d] finite floats that span all d directions, or
            `tolerance` or `max_iterations` is not positive.
        RuntimeError: The largest leverage is still too high after `max_iterations`.
    """
    check_positive(tolerance=tolerance, max_iterations=max_iterations)
    if features.ndim < 2 or not features.is_floating_point():
        raise InputError(f"features must be [..., d] floats, got {list(features.shape)}")
    x, d = features.flatten(0, -2), features.shape[-1]
    # Leverages do not depend on the basis, and this one keeps every solve well conditioned.
    x = x @ whitener(mean_outer(x, x))
    shares = torch.full_like(x[:, 0], 1 / len(x))
    for _ in range(max_iterations):
        leverages = (x * torch.linalg.solve(x.T * shares @ x, x.T).T).sum(-1)
        if leverages.max() <= (1 + tolerance) * d:
            return shares.view(features.shape[:-1])
        shares = shares * leverages / (shares @ leverages)
    raise RuntimeError(f"the design did not converge in {max_iterations} iterations")
