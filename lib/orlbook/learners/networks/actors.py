"""Actors: networks from states to distributions over actions."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP
from orlbook.learners.networks.distributions import (
    Categorical,
    Gaussian,
    Point,
    SquashedGaussian,
    within_masks,
)

Family = Literal["categorical", "point", "gaussian", "squashed"]
_LOG_STD_RANGE = (-5.0, 2.0)


class Actor(nn.Module):
    """Maps [M, B, d] states to a distribution of the given family, for M seeds at once.

    A squashed actor's network gives a mean and a spread for each state. A Gaussian one has a
    single spread: fitted by likelihood, one that varied could give up on the hardest states.

    Args:
        net: From states to the distribution's parameters.
        family: `categorical`, `point`, `gaussian` or `squashed`.
        masked: Whether a state's last inputs say which actions are allowed.
    """

    def __init__(self, net: MLP, family: Family, *, masked: bool = False) -> None:
        super().__init__()
        self.net, self.family, self.masked = net, family, masked
        if family == "gaussian":
            self.log_std = nn.Parameter(torch.full_like(net.biases[-1], -1.0))

    def forward(self, state: Tensor) -> Any:
        """The policy in some states.

        Args:
            state: [M, B, d], as a `Batch` holds them.

        Returns:
            A distribution with a `mode`. All but a point have `log_prob(action)`, and either
            `probs` or `sample(noise)`.
        """
        output = self.net(state)
        match self.family:
            case "categorical":
                return Categorical(within_masks(output, state) if self.masked else output)
            case "point":
                return Point(output.tanh())
            case "gaussian":
                return Gaussian(output.tanh(), self.log_std.clamp(*_LOG_STD_RANGE))
            case "squashed":
                mean, log_std = output.chunk(2, -1)
                return SquashedGaussian(mean, log_std.clamp(*_LOG_STD_RANGE))
