"""EDAC, an ensemble-diversified actor-critic (An et al., 2021, arXiv:2110.01548).

    SAC with N critics, and the least of them all in the backup and in the actor's loss
    critic: 1/2 sum_j (Q_j - y)^2 + eta / (2 (N - 1)) sum_{i != j} cos(dQ_i/da, dQ_j/da)

Away from the log the critics disagree, so their minimum is pessimistic there. The second term turns
their slopes at the logged actions apart, which makes a few critics disagree as many would. With
eta = 0 this is SAC-N.

Departures from the paper, unless `published`: there are fewer critics, and the actor has a cloning
term, without which it needs far more updates than the other learners.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook.learners.algorithms.sac import SAC, SACSettings, SoftSettings
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import NonNegative, suited


@dataclass(frozen=True, kw_only=True)
class EDACSettings(SoftSettings):
    """The settings of `edac`.

    Attributes:
        n_critics: N. The paper takes 10, or 50 for the hopper, and up to 500 for SAC-N.
        diversity_weight: eta. It is set against a squared error, so by default it is the square of
            `cloning_weight`'s default. The paper tunes it for each log, among 0, 1 and 5.
    """

    n_critics: int = 4
    diversity_weight: NonNegative = suited(lambda needs: needs.weight**2)
    paper: ClassVar[dict[str, Any]] = SACSettings.paper | {
        "hidden_sizes": (256, 256, 256),
        "n_critics": 10,
        "diversity_weight": 1.0,
    }


class EDAC(SAC):
    settings_type = EDACSettings
    remedy = "raise n_critics or diversity_weight"

    def critic_loss(self, batch: Batch) -> Tensor:
        weight, copies = self.settings.diversity_weight, self.critic.copies
        if not weight or copies == 1:
            return super().critic_loss(batch)
        target = self.target(batch)
        action = batch.action.expand(copies, -1, -1, -1).clone().requires_grad_()
        q = self.critic.each_at_its_own(batch.state, action)
        (slopes,) = torch.autograd.grad(q.sum(), action, create_graph=True)
        slopes = slopes / (slopes.square().sum(-1, keepdim=True) + 1e-20).sqrt()
        alike = (slopes.sum(0).square() - slopes.square().sum(0)).sum(-1)
        return bellman_loss(q, target) + weight / (2 * (copies - 1)) * alike
