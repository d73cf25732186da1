"""Transitions as a linear method sees them: features, rewards and next features."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.fitting import least_squares
from orlbook.fitting.regression import mean_outer


@dataclass(frozen=True, eq=False)
class Sample:
    """n rows. Leading axes are independent repetitions, and broadcast against each other.

    Attributes:
        features: [..., n, d], phi(s, a).
        rewards: [..., n], the reward of each transition.
        next_features: [..., n, d], the mean of phi(s', a') over the target's actions a'; zero after
            a termination.
        counts: [..., n], how many draws each row stands for, so that a billion draws of a few
            distinct transitions cost no more than a few. Probabilities give exact expectations.

    Raises:
        InputError: `features` and `next_features` do not both end in the same [n, d], n or d is 0,
            or `rewards` or `counts` does not end in n.
    """

    features: Tensor
    rewards: Tensor
    next_features: Tensor
    _: KW_ONLY
    counts: Tensor | None = None

    def __post_init__(self) -> None:
        shape = self.features.shape[-2:]
        if len(shape) < 2 or 0 in shape or self.next_features.shape[-2:] != shape:
            raise InputError(
                "features and next_features must both be [..., n, d] and not empty, got "
                f"{list(self.features.shape)} and {list(self.next_features.shape)}"
            )
        for name, column in ("rewards", self.rewards), ("counts", self.counts):
            if column is not None and column.shape[-1:] != shape[:1]:
                raise InputError(f"{name} must be [..., {shape[0]}], got {list(column.shape)}")

    @property
    def size(self) -> float:
        """N, the number of draws in each repetition.

        Raises:
            InputError: `counts` have different totals in different repetitions.
        """
        if self.counts is None:
            return self.features.shape[-2]
        totals = self.counts.sum(-1).flatten()
        if not torch.allclose(totals, totals[0]):
            raise InputError("counts must have the same total in every repetition")
        return float(totals[0])

    @property
    def covariance(self) -> Tensor:
        """[..., d, d], Lambda = mean phi phi^T. The features are not centered."""
        return mean_outer(self.features, self.features, self.counts)

    @property
    def next_covariance(self) -> Tensor:
        """[..., d, d], Lambda-bar: the same for the next features."""
        return mean_outer(self.next_features, self.next_features, self.counts)

    def regress(self, targets: Tensor, *, ridge: float = 0.0) -> Tensor:
        """The least-squares fit of targets on the features, with rows weighted by `counts`.

        Args:
            targets: [..., n, k], for k regressions. The last axis is needed even when k is 1.
            ridge: Added to the diagonal of Lambda = mean phi phi^T.

        Returns:
            [..., d, k], the weights of each regression.

        Raises:
            InputError: `targets` does not have n rows, `counts` has a negative entry or is all
                zero, `ridge` is negative, or Lambda + ridge I is singular or not finite.
        """
        ndim = max(
            self.features.ndim, targets.ndim, 0 if self.counts is None else self.counts.ndim + 1
        )
        features, targets = (x[(None,) * (ndim - x.ndim)] for x in (self.features, targets))
        return least_squares(features, targets, ridge=ridge, weights=self.counts)
