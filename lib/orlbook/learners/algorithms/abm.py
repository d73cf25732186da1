"""A KL constraint to a learned behavior prior (Siegel et al., 2020, arXiv:2002.08396).

    prior:  -E_D [f(R_t - V(s_t)) log p(a_t|s_t)]
    R_t = sum_{j < N} gamma^j r_{t+j} + gamma^N V(s_{t+N}),  V(s) = E_{a ~ pi} Q(s, a)
    actor:  -E_{a ~ pi} Q(s, a) + eta (KL(pi || p) - epsilon)

The plain prior has f = 1. The advantage-weighted behavior model (ABM) has f = 1 where the logged
segment did at least as well as the current policy is expected to, and little elsewhere.

Departures from the paper: rejected rows keep a small weight, since where V is overestimated every
row is rejected and the prior would be fitted to nothing; it is the variant with reparameterized
gradients, not the one with MPO; every row starts a segment of its own; there are four critics,
whose minimum is used, with one draw for each expectation; targets move by Polyak averaging; and the
prior has no trust region.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP, frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import Multiplier
from orlbook.learners.networks.actors import Actor, Gaussian
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.networks.heads import Head, weights_of
from orlbook.learners.replay import Batch, NSteps
from orlbook.learners.settings import (
    USUAL_IN_PAPERS,
    ActorCriticSettings,
    Positive,
    Share,
    suited,
)


@dataclass(frozen=True, kw_only=True)
class ABMSettings(ActorCriticSettings):
    """The settings of `abm`.

    Attributes:
        prior: `advantage` for ABM, or `plain` for a clone of the whole log.
        kl_threshold: epsilon, in nats for each action dimension. By default 0.02, which lets the
            mean move by a fifth of the prior's spread, over the square of the log's strictness.
        n_critics: The paper has 1.
        segment_length: N. Longer segments rely less on the critic, and are noisier.
        rejected_weight: f where the segment did worse. The paper has 0, with which an
            overestimated V leaves the prior no rows.
        shifted: Whether the actor gives a shift from the prior, in the prior's standard
            deviations. Two separate networks, as in the paper, jitter by more than a narrow prior
            is wide, and then no multiplier can meet the budget.
    """

    prior: Literal["advantage", "plain"] = "advantage"
    kl_threshold: Positive = suited(lambda needs: 0.02 / needs.strictness**2)
    n_critics: int = 4
    segment_length: int = 10
    rejected_weight: Share = 0.1
    shifted: bool = True
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {
        "kl_threshold": 0.1,
        "rejected_weight": 0.0,
        "n_critics": 1,
        "shifted": False,
    }


class Shift(nn.Module):
    """Moves a prior. The KL between the two does not depend on how narrow that is."""

    def __init__(self, net: MLP) -> None:
        super().__init__()
        self.net, self.log_ratio = net, nn.Parameter(torch.zeros_like(net.biases[-1]))

    def forward(self, state: Tensor, prior: Gaussian) -> Gaussian:
        mean, log_std = prior.mode.detach(), prior.log_std.detach()
        return Gaussian(mean.addcmul(log_std.exp(), self.net(state)), log_std + self.log_ratio)


class ShiftedHead(Head):
    """A normal prior, moved."""

    kind = "shifted"

    def __init__(self, *, sizes: list[int]) -> None:
        super().__init__(sizes=sizes)
        rng = np.random.default_rng(0)
        self.prior, self.actor = Actor(MLP(sizes, rng), "gaussian"), Shift(MLP(sizes, rng))

    def forward(self, inputs: Tensor, previous: None) -> Gaussian:
        policy = self.actor(inputs[None], self.prior(inputs[None]))
        return Gaussian(policy.mode.clamp(-1, 1), policy.log_std)


class ABM(Learner):
    actions = ("continuous",)
    settings_type = ABMSettings
    trains = ("prior", "critic", "actor", "kl")
    remedy = "lower kl_threshold"

    def __init__(self, settings: ABMSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor: Any = (
            Shift(workshop.network(workshop.n_actions)) if settings.shifted else workshop.actor()
        )
        self.prior, self.critic = workshop.actor(), workshop.critic()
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

    def policy(self, state: Tensor, prior: Gaussian | None = None) -> Any:
        if self.settings.shifted:
            return self.actor(state, prior or self.prior(state))
        return self.actor(state)

    def heads(self, member: int) -> list[Head]:
        if not self.settings.shifted:
            return super().heads(member)
        weights = weights_of(member, {"prior": self.prior, "actor": self.actor})
        return [ShiftedHead.restore({"sizes": self.actor.net.sizes}, weights)]

    def deployed_action(self, state: Tensor) -> Tensor:
        return self.policy(state).mode.clamp(-1, 1)

    @torch.no_grad()
    def value(self, state: Tensor) -> Tensor:
        return self.target_critic.expected(state, self.policy(state), self.noise)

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
        with torch.no_grad():
            prior = self.prior(batch.state)
        policy = self.policy(batch.state, prior)
        allowed = self.settings.kl_threshold * batch.action.shape[-1]
        value = self.critic.expected(batch.state, policy, self.noise)
        excess = batch.mean(policy.kl(prior)) - allowed
        if self.settings.published:
            return self.kl.charge(excess) - value
        return self.kl.lagrangian(-value, excess)
