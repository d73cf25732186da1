"""Distances between distributions along the last axis."""

import torch
from torch import Tensor


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    """TV(p, q) = 1/2 sum |p - q|, the most by which they disagree on any event.

    Args:
        p: [..., K] probabilities of K outcomes.
        q: [..., K] probabilities of the same outcomes. Leading axes broadcast against those of `p`.

    Returns:
        [...], from 0 for equal distributions to 1 for ones that share no outcome.
    """
    return (p - q).abs().sum(-1) / 2


def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p || q) = sum p log(p / q). It is infinite where p has an outcome that q lacks.

    Args:
        p: [..., K] probabilities of K outcomes, over which the mean is taken. A zero adds nothing.
        q: [..., K] probabilities of the same outcomes. Leading axes broadcast against those of `p`.

    Returns:
        [...], in nats.
    """
    return (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1)
