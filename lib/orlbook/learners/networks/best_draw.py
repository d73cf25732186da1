"""Acting by the best of several draws, as a critic judges them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from orlbook.fitting.networks import MLP, in_chunks
from orlbook.learners.networks.actors import Point, SquashedGaussian
from orlbook.learners.networks.critics import ContinuousCritic
from orlbook.learners.networks.heads import Head


def even_draws(count: int, n_actions: int) -> Tensor:
    """[count, n_actions] standard normal points, evenly spread. The first is zero, the median."""
    points = SobolEngine(n_actions).draw(count + 1, dtype=torch.float64)[1:]
    return torch.special.ndtri(points).float()


def best_of(actions: Tensor, q: Tensor) -> Tensor:
    """[M, B, d], from [K, M, B, d] actions and their [K, M, B] values."""
    return actions.gather(0, q.argmax(0)[None, ..., None].expand_as(actions[:1]))[0]


class BestDraw(nn.Module):
    """argmax_k min_j Q_j(s, tanh(mean + std z_k)).

    The z_k are fixed, so that a state always gets the same action, and a log can value the policy.
    """

    draws: Tensor

    def __init__(self, critic: ContinuousCritic, draws: Tensor) -> None:
        super().__init__()
        self.critic = critic
        self.register_buffer("draws", draws)

    def forward(self, state: Tensor, policy: SquashedGaussian) -> Tensor:
        """[M, B, d] actions."""

        def best(rows: Tensor) -> Tensor:
            mean, std = policy.mean[:, rows], policy.log_std[:, rows].exp()
            actions = (mean + std * self.draws[:, None, None]).tanh()
            return best_of(actions, self.critic(state[:, rows], actions).amin(0))

        return in_chunks(best, torch.arange(state.shape[1], device=state.device), dim=1)


class BestDrawHead(Head):
    """The draw from a squashed actor that a critic likes best."""

    kind = "best_draw"

    def __init__(
        self, *, sizes: list[int], copies: int, draws: list[int], layer_norm: bool = False
    ) -> None:
        super().__init__(sizes=sizes, copies=copies, draws=draws, layer_norm=layer_norm)
        net = MLP(sizes, np.random.default_rng(0), members=copies, layer_norm=layer_norm)
        self.chooser = BestDraw(ContinuousCritic(net, copies), torch.zeros(draws))

    def forward(self, inputs: Tensor, previous: Any) -> Any:
        return Point(self.chooser(inputs[None], previous))
