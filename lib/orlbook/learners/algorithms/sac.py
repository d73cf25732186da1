"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1812.05905).

    y = r + gamma (1 - terminated) [min_j Qbar_j(s', a') - beta log pi(a'|s')],  a' ~ pi
    critic: 1/2 (Q_j(s, a) - y)^2
    actor:  E_{a ~ pi} [beta log pi(a|s) - min_j Q_j(s, a)]

Nothing keeps the actor near the data: offline, this is the learner that fails. The weight beta is
learned so that the entropy stays above minus the number of action dimensions.

Departures from the paper: beta starts at 0.05, and its logarithm is what is descended. It can be
held fixed, and left out of the target, to show that a runaway Q is not the entropy bonus.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import AnchoredSettings, Multiplier, cloning_loss
from orlbook.learners.networks.actors import SquashedGaussian
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import USUAL_IN_PAPERS, NonNegative, Share, suited


@dataclass(frozen=True, kw_only=True)
class SoftSettings(AnchoredSettings):
    """The settings of the offline learners that are built on SAC.

    Attributes:
        entropy_weight: beta, or its first value. By default 0.05 in the log's unit.
        learn_entropy_weight: Whether beta is learned, as in SAC's paper. It is not, so that the
            learner's own pessimism sets how near the log the policy stays.
        entropy_in_backup: Whether the critic's target includes the bonus, as in SAC's paper.
            Without it, Q estimates the return.
    """

    entropy_weight: NonNegative = suited(lambda needs: 0.05 * needs.unit)
    learn_entropy_weight: bool = False
    entropy_in_backup: bool = False


@dataclass(frozen=True, kw_only=True)
class SACSettings(SoftSettings):
    """The settings of `sac`, in which nothing follows the log.

    Attributes:
        entropy_weight: beta's first value. It is small beside rewards of unit spread.
        learn_entropy_weight: On, as in the paper.
        entropy_in_backup: On, as in the paper.
        cloning_weight: Off, since this is the learner with no constraint.
        start_share: Off.
    """

    entropy_weight: NonNegative = 0.05
    learn_entropy_weight: bool = True
    entropy_in_backup: bool = True
    cloning_weight: NonNegative = 0.0
    start_share: Share = 0.0
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {
        "entropy_weight": 1.0,
        "learn_entropy_weight": True,
        "entropy_in_backup": True,
        "multiplier_learning_rate": 3e-4,
        "cloning_weight": 0.0,
    }


class SAC(Learner):
    actions = ("continuous",)
    settings_type: ClassVar[type[SoftSettings]] = SACSettings
    trains: ClassVar[tuple[str, ...]] = ("critic", "actor", "entropy")
    remedy = "choose a learner that stays near the log, such as iql or cql"

    def __init__(self, settings: SoftSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor("squashed"), workshop.critic()
        self.target_critic = frozen_copy(self.critic)
        self.entropy = Multiplier(
            settings.entropy_weight,
            workshop.members,
            learned=settings.learn_entropy_weight,
            rate=settings.multiplier_learning_rate,
        )

    @torch.no_grad()
    def target(self, batch: Batch) -> Tensor:
        state, policy = batch.next_state, self.actor(batch.next_state)
        if not self.settings.entropy_in_backup:
            return batch.backup(self.target_critic.expected(state, policy, self.noise))
        action, log_prob = policy.sample_with_log_prob(self.noise)
        beta = self.entropy.weight[:, None]
        return batch.backup(self.target_critic(state, action).amin(0) - beta * log_prob)

    def critic_loss(self, batch: Batch) -> Tensor:
        target = self.target(batch)
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        policy = self.actor(batch.state)
        action, log_prob = policy.sample_with_log_prob(self.noise)
        least_entropy = -action.shape[-1]
        loss = self.entropy.charge(least_entropy + batch.mean(log_prob))
        loss = loss - self.worth(batch, policy, action)
        if not self.settings.cloning_weight:
            return loss
        logged = self.logged(batch)
        pull = cloning_loss(self.actor(logged.state).mode, logged)
        return loss + self.settings.cloning_weight * pull

    def worth(self, batch: Batch, policy: SquashedGaussian, action: Tensor) -> Tensor:
        """[M, B], what the actor maximizes beside its entropy."""
        return self.critic(batch.state, action).amin(0)

    def logged(self, batch: Batch) -> Batch:
        """Transitions of the log itself, for a step that trains on `batch`."""
        return batch
