"""TD3 with a cloning term (Fujimoto and Gu, 2021, arXiv:2106.06860).

    y = r + gamma (1 - terminated) min_j Qbar_j(s', pibar(s') + clipped noise)
    actor: -lambda Q_1(s, pi(s)) + (pi(s) - a)^2,  lambda = q_weight / mean |Q_1|

The actor is deterministic and moves on every second step. The mean of |Q| is taken about the log's
own zero of reward, as in the paper, so adding a constant to every reward changes this learner.

Departures from the paper: unless `published`, the target networks move on every step, and there are
four critics.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.fitting.trainer import Objective
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.networks.critics import bellman_loss, relative_value
from orlbook.learners.replay import Batch
from orlbook.learners.settings import (
    USUAL_IN_PAPERS,
    ActorCriticSettings,
    NonNegative,
    suited,
)


@dataclass(frozen=True, kw_only=True)
class TD3Settings(ActorCriticSettings):
    """The settings that `td3bc` and `rebrac` share. Most defaults are TD3's.

    Attributes:
        target_noise: The standard deviation of the noise on the target actor's action.
        target_noise_clip: The most that this noise moves an action, which spans [-1, 1].
        actor_every: The actor moves once in this many steps.
        n_critics: TD3 has 2, with which an offline critic comes to believe that no episode ends.
    """

    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    actor_every: int = 2
    n_critics: int = 4


@dataclass(frozen=True, kw_only=True)
class TD3BCSettings(TD3Settings):
    """The settings of `td3bc`.

    Attributes:
        q_weight: The paper's alpha. Zero is cloning. By default the paper's 2.5, over the log's
            strictness.
    """

    q_weight: NonNegative = suited(lambda needs: 2.5 / needs.strictness)
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {"q_weight": 2.5}


class TD3(Learner):
    """What TD3+BC and ReBRAC share: all but the pull towards the log."""

    actions, explores = ("continuous",), False
    zero: Tensor

    def __init__(self, settings: TD3Settings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor("point"), workshop.critic()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        zero = torch.tensor(-self.replay.offset / self.replay.scale)
        self.register_buffer("zero", zero, persistent=False)
        self.targets_every = settings.actor_every if settings.published else 1

    def next_value(self, batch: Batch, action: Tensor) -> Tensor:
        return self.target_critic(batch.next_state, action).amin(0)

    def critic_loss(self, batch: Batch) -> Tensor:
        limit = self.settings.target_noise_clip
        shake = self.settings.target_noise * self.noise.normal(*batch.action.shape)
        action = self.target_actor(batch.next_state).mode + shake.clamp(-limit, limit)
        target = batch.backup(self.next_value(batch, action.clamp(-1, 1)))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    @abstractmethod
    def actor_loss(self, batch: Batch) -> Tensor: ...

    def objectives(self) -> list[Objective]:
        return [
            self.objective("critic", self.critic_loss),
            self.objective("actor", self.actor_loss, every=self.settings.actor_every),
        ]


class TD3BC(TD3):
    settings_type = TD3BCSettings
    remedy = "lower q_weight"

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.actor(batch.state).mode
        value = relative_value(self.critic.first(batch.state, action), self.zero, batch)
        return (action - batch.action).square().mean(-1) - self.settings.q_weight * value
