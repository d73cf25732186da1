"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1812.05905).

    y = r + gamma (1 - terminated) [min_j Qbar_j(s', a') - beta log pi(a'|s')],  a' ~ pi
    critic: 1/2 (Q_j(s, a) - y)^2
    actor:  E_{a ~ pi} [beta log pi(a|s) - min_j Q_j(s, a)]

Nothing keeps the actor near the data: offline, this is the learner that fails. The weight beta is
learned so that the entropy stays above minus the number of action dimensions.

Departures from the paper: beta starts at 0.05, and its logarithm is what is descended. It can be
held fixed, and left out of the target, to show that a runaway Q is not the entropy bonus.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import check_within
from orlbook.fitting import Objective
from orlbook.fitting.networks import frozen_copy
from orlbook.fitting.noise import Noise
from orlbook.learners.constraints import AnchoredSettings, Multiplier, cloning_loss
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.networks.actors import Actor
from orlbook.learners.networks.critics import ContinuousCritic, bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import changed


@dataclass(frozen=True, kw_only=True)
class SACSettings(AnchoredSettings):
    """
    Attributes:
        entropy_weight: beta, or its first value if `learn_entropy_weight`.
        entropy_in_backup: Whether the critic's target includes the bonus.
    """

    entropy_weight: float = 0.05
    learn_entropy_weight: bool = True
    entropy_in_backup: bool = True
    cloning_weight: float = changed(0.0, formerly=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(0, math.inf, entropy_weight=self.entropy_weight)


@torch.no_grad()
def soft_target(
    batch: Batch, actor: Actor, target_critic: ContinuousCritic, beta: Tensor | None, noise: Noise
) -> Tensor:
    """[M, B] targets y. With `beta` None they hold no entropy bonus."""
    policy = actor(batch.next_state)
    if beta is None:
        return batch.backup(target_critic.expected(batch.next_state, policy, noise))
    action, log_prob = policy.sample_with_log_prob(noise)
    return batch.backup(target_critic(batch.next_state, action).amin(0) - beta[:, None] * log_prob)


def soft_actor_loss(
    state: Tensor, actor: Actor, critic: ContinuousCritic, beta: Multiplier, noise: Noise
) -> Tensor:
    """[M], beta (least entropy - entropy) - E min_j Q_j, through reparameterized actions."""
    action, log_prob = actor(state).sample_with_log_prob(noise)
    least_entropy = -action.shape[-1]
    return beta.charge(least_entropy + log_prob.mean(-1)) - critic(state, action).amin(0).mean(-1)


class SAC(Learner):
    actions = ("continuous",)
    settings_type = SACSettings
    _nearer = "choose a learner that stays near the log, such as iql or cql"

    def __init__(self, settings: SACSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor("squashed"), workshop.critic()
        self.target_critic = frozen_copy(self.critic)
        self.entropy = Multiplier(
            settings.entropy_weight, workshop.members, learned=settings.learn_entropy_weight
        )

    def target(self, batch: Batch) -> Tensor:
        beta = self.entropy.weight if self.settings.entropy_in_backup else None
        return soft_target(batch, self.actor, self.target_critic, beta, self.noise)

    def critic_loss(self, batch: Batch) -> Tensor:
        target = self.target(batch)
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        loss = soft_actor_loss(batch.state, self.actor, self.critic, self.entropy, self.noise)
        if not self.settings.cloning_weight:
            return loss
        logged = self.logged(batch)
        pull = cloning_loss(self.actor(logged.state).mode, logged.action)
        return loss + self.settings.cloning_weight * pull

    def logged(self, batch: Batch) -> Batch:
        """Transitions of the log itself, for a step that trains on `batch`."""
        return batch

    def critic_objectives(self) -> list[Objective]:
        return [self.objective("critic", self.critic_loss)]

    def objectives(self) -> list[Objective]:
        actor = self.objective("actor", self.actor_loss)
        return [*self.critic_objectives(), actor, *self.entropy.objectives("entropy")]
