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

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import Multiplier
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch, NSteps
from orlbook.learners.settings import (
    USUAL_IN_PAPERS,
    ActorCriticSettings,
    Positive,
    Share,
)


@dataclass(frozen=True, kw_only=True)
class ABMSettings(ActorCriticSettings):
    """The settings of `abm`.

    Attributes:
        prior: `advantage` for ABM, or `plain` for a clone of the whole log.
        kl_threshold: epsilon, in nats for each action dimension. The default lets the mean move
            by about half of the prior's standard deviation.
        segment_length: N. Longer segments rely less on the critic, and are noisier.
        rejected_weight: f where the segment did worse. The paper has 0, with which an
            overestimated V leaves the prior no rows.
    """

    prior: Literal["advantage", "plain"] = "advantage"
    kl_threshold: Positive = 0.1
    segment_length: int = 10
    rejected_weight: Share = 0.1
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {"rejected_weight": 0.0, "n_critics": 1}


class ABM(Learner):
    actions = ("continuous",)
    settings_type = ABMSettings
    trains = ("prior", "critic", "actor", "kl")
    remedy = "lower kl_threshold"

    def __init__(self, settings: ABMSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.prior, self.critic = workshop.actor(), workshop.actor(), workshop.critic()
        self.target_critic = frozen_copy(self.critic)
        self.kl = Multiplier(10.0, workshop.members)
        self.sampler = NSteps(settings.segment_length)

    def sample(self) -> Batch:
        if self.settings.n_step == 1:
            return super().sample()
        start = self.replay.draw(self.settings.batch_size, self.noise)
        lengths = self.settings.segment_length, self.settings.n_step
        segment, backup = (NSteps(n).from_rows(self.replay, start) for n in lengths)
        return replace(segment, extra={**segment.extra, "first_step": backup})

    @torch.no_grad()
    def value(self, state: Tensor) -> Tensor:
        return self.target_critic.expected(state, self.actor(state), self.noise)

    def prior_loss(self, batch: Batch) -> Tensor:
        log_prob = self.prior(batch.state).log_prob(batch.action)
        if self.settings.prior == "plain":
            return -log_prob
        did_well = batch.backup(self.value(batch.next_state)) >= self.value(batch.state)
        return -torch.where(did_well, 1.0, self.settings.rejected_weight) * log_prob

    def critic_loss(self, batch: Batch) -> Tensor:
        target = batch.first_step.backup(self.value(batch.first_step.next_state))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        policy = self.actor(batch.state)
        with torch.no_grad():
            prior = self.prior(batch.state)
        allowed = self.settings.kl_threshold * batch.action.shape[-1]
        value = self.critic.expected(batch.state, policy, self.noise)
        excess = batch.mean(policy.kl(prior)) - allowed
        if self.settings.published:
            return self.kl.charge(excess) - value
        return self.kl.lagrangian(-value, excess)
