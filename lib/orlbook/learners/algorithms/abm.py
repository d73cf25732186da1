"""A KL constraint to a learned behavior prior (Siegel et al., 2020, arXiv:2002.08396).

    prior:  -E_D [f(R_t - V(s_t)) log p(a_t|s_t)]
    R_t = sum_{j < N} gamma^j r_{t+j} + gamma^N V(s_{t+N}),  V(s) = E_{a ~ pi} Q(s, a)
    actor:  -E_{a ~ pi} Q(s, a) + eta (KL(pi || p) - epsilon)

The plain prior has f = 1. The advantage-weighted behavior model (ABM) has f = 1 where the logged
segment did at least as well as the current policy is expected to, and little elsewhere.

Departures from the paper: rejected rows keep a small weight, since where V is overestimated every
row is rejected and the prior would be fitted to nothing; it is the variant with reparameterized
gradients, not the one with MPO; every row starts a segment of its own; there are two critics, whose
minimum is used, with one draw for each expectation; targets move by Polyak averaging; and the prior
has no trust region.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from orlbook._utils.errors import check_positive, check_within
from orlbook.fitting import Objective
from orlbook.fitting.networks import frozen_copy
from orlbook.learners.constraints import Multiplier
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ABMSettings(Settings):
    """
    Attributes:
        kl_threshold: epsilon, in nats for each action dimension.
        segment_length: N.
        rejected_weight: f where the segment did worse. The paper has 0.
    """

    prior: Literal["advantage", "plain"] = "advantage"
    kl_threshold: float = 0.1
    segment_length: int = 10
    rejected_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(kl_threshold=self.kl_threshold)
        check_within(0, 1, rejected_weight=self.rejected_weight)


class ABM(Learner):
    actions = ("continuous",)
    settings_type = ABMSettings
    _nearer = "lower kl_threshold"

    def __init__(self, settings: ABMSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.prior, self.critic = workshop.actor(), workshop.actor(), workshop.critic()
        self.target_critic = frozen_copy(self.critic)
        self.kl = Multiplier(10.0, workshop.members)

    @torch.no_grad()
    def value(self, state: Tensor) -> Tensor:
        return self.target_critic.expected(state, self.actor(state), self.noise)

    def prior_loss(self, batch: Batch) -> Tensor:
        log_prob = self.prior(batch.state).log_prob(batch.action)
        if self.settings.prior == "plain":
            return -log_prob.mean(-1)
        segment = self.replay.segments(batch.rows, self.settings.segment_length)
        did_well = segment.backup(self.value(segment.next_state)) >= self.value(batch.state)
        return -(torch.where(did_well, 1.0, self.settings.rejected_weight) * log_prob).mean(-1)

    def critic_loss(self, batch: Batch) -> Tensor:
        target = batch.backup(self.value(batch.next_state))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        policy = self.actor(batch.state)
        with torch.no_grad():
            prior = self.prior(batch.state)
        allowed = self.settings.kl_threshold * batch.action.shape[-1]
        value = self.critic.expected(batch.state, policy, self.noise).mean(-1)
        return self.kl.lagrangian(-value, policy.kl(prior).mean(-1) - allowed)

    def objectives(self) -> list[Objective]:
        return [
            self.objective("prior", self.prior_loss),
            self.objective("critic", self.critic_loss),
            self.objective("actor", self.actor_loss),
            *self.kl.objectives("kl"),
        ]
