"""Advantage-weighted actor-critic (Nair et al., 2020, arXiv:2006.09359).

    y = r + gamma (1 - terminated) E_{a' ~ pi} min_j Qbar_j(s', a')
    actor: -E_D [exp(A(s, a) / lambda) log pi(a|s)],  A = Q(s, a) - E_{a' ~ pi} Q(s, a')

The actor is only ever fitted to logged actions, so no behavior model is needed, and the same
losses serve when new data arrive.

Departures from the paper: unless `published`, weights are held within limits, not normalized over
the batch, and there is no weight decay. Over discrete actions the expectations are exact sums.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook._utils.errors import check_within
from orlbook.fitting.networks import frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import weighted_cloning_loss
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import USUAL_IN_PAPERS, ActorCriticSettings, Positive, suited

_WEIGHT_DECAY = 1e-4


@dataclass(frozen=True, kw_only=True)
class AWACSettings(ActorCriticSettings):
    """The settings of `awac`.

    Attributes:
        temperature: lambda. A high one clones the log; a low one copies only its best actions.
            The default is that of `iql`, whose actor has the same loss.
        min_weight: The least exp(A / lambda). The paper has 0. In a rare state the critic's errors
            can make every weight nearly zero, and the actor is lost there. By default 0.3
            times the log's strictness, up to 1.
        max_weight: The greatest. A low one keeps a single overestimated row from ruling a state.
            By default 5 over the same.
    """

    temperature: Positive = suited(lambda needs: needs.temperature)
    min_weight: float = suited(lambda needs: 0.3 * min(needs.strictness, 1))
    max_weight: Positive = suited(lambda needs: 5 / min(needs.strictness, 1))
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {
        "hidden_sizes": (256,) * 4,
        "batch_size": 1024,
        "temperature": 1.0,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_weight is not None:
            check_within(0, self.max_weight or math.inf, min_weight=self.min_weight)


class AWAC(Learner):
    settings_type = AWACSettings
    trains = ("critic", "actor")
    remedy = "raise temperature"

    def __init__(self, settings: AWACSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor(), workshop.critic()
        self.target_critic = frozen_copy(self.critic)

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            policy = self.actor(batch.next_state)
            target = batch.backup(self.target_critic.expected(batch.next_state, policy, self.noise))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        policy = self.actor(batch.state)
        with torch.no_grad():
            q = self.critic(batch.state, batch.action).amin(0)
            advantage = q - self.critic.expected(batch.state, policy, self.noise)
        settings = self.settings
        if settings.published:
            weight = (advantage / settings.temperature).softmax(-1) * advantage.shape[-1]
            size = torch.stack([x.square().sum((1, 2)) for x in self.actor.parameters()]).sum(0)
            return _WEIGHT_DECAY / 2 * size[:, None] - weight * policy.log_prob(batch.action)
        limits = settings.min_weight, settings.max_weight
        return weighted_cloning_loss(
            policy, batch.action, advantage, temperature=settings.temperature, limits=limits
        )
