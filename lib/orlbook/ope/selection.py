"""How well estimates serve to choose among policies whose true values are known.

Estimates are [..., K] for K candidates. An undefined one, NaN, counts as the lowest: a candidate
that an estimator cannot value is not chosen. A tie is broken at random, and the mean is reported.
"""

import torch
from torch import Tensor

from orlbook._utils.errors import InputError


def rank_correlation(estimates: Tensor, truth: Tensor) -> Tensor:
    """Spearman's correlation between the estimated and the true order of some candidates.

    Tied values share their mean rank. NaN if all estimates, or all true values, are tied.

    Args:
        estimates: [..., K], the estimated value of each candidate. NaN counts as the lowest.
        truth: [..., K], their true values. Leading axes broadcast against those of `estimates`.

    Returns:
        [...], from 1 for the true order to -1 for its reverse.

    Raises:
        InputError: The last axes differ or hold fewer than two candidates, or `truth` is not
            finite.
    """
    x, y = (_centered_ranks(values) for values in _checked(estimates, truth))
    return (x * y).sum(-1) / (x.norm(dim=-1) * y.norm(dim=-1))


def regret(estimates: Tensor, truth: Tensor) -> Tensor:
    """The true value of the best candidate minus that of the one estimated highest.

    Args:
        estimates: [..., K], the estimated value of each candidate. NaN counts as the lowest.
        truth: [..., K], their true values. Leading axes broadcast against those of `estimates`.

    Returns:
        [...], never negative, in the units of `truth`. It is the mean over candidates that tie for
        the highest estimate.

    Raises:
        InputError: The last axes differ or hold fewer than two candidates, or `truth` is not
            finite.
    """
    estimates, truth = _checked(estimates, truth)
    chosen = estimates == estimates.amax(-1, keepdim=True)
    return (chosen * (truth.amax(-1, keepdim=True) - truth)).sum(-1) / chosen.sum(-1)


def _checked(estimates: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    if not truth.ndim or truth.shape[-1] < 2 or estimates.shape[-1:] != truth.shape[-1:]:
        raise InputError(
            "estimates and truth must end in the same two or more candidates, got "
            f"{list(estimates.shape)} and {list(truth.shape)}"
        )
    if not truth.isfinite().all():
        raise InputError("truth must be finite")
    return estimates.double().masked_fill(estimates.isnan(), -torch.inf), truth.double()


def _centered_ranks(x: Tensor) -> Tensor:
    """Half of how many values lie below each, less half of how many lie above."""
    own, others = x[..., :, None], x[..., None, :]
    return ((own > others).sum(-1) - (own < others).sum(-1)).to(x) / 2
