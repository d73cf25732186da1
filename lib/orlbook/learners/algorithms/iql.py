"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022, arXiv:2110.06169).

    value:  E_D |expectile - 1[u < 0]| u^2,  u = min_j Qbar_j(s, a) - V(s)
    critic: 1/2 (Q_j(s, a) - r - gamma (1 - terminated) V(s'))^2
    actor:  -E_D [exp(u / temperature) log pi(a|s)]

An upper expectile of Q over the logged actions stands in for their maximum, so no critic is ever
asked about an action outside the log.

Departures from the paper: unless `published`, the actor's learning rate is constant, and rewards
are scaled by their spread, not by the range of the returns. The temperature is the inverse of its
beta.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.fitting.trainer import Objective
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import weighted_cloning_loss
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import (
    USUAL_IN_PAPERS,
    ActorCriticSettings,
    Positive,
    Settings,
    Within,
    suited,
)

_PAPERS_STEPS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class IQLSettings(ActorCriticSettings):
    """The settings of `iql`.

    Attributes:
        expectile: 0.5 evaluates the behavior policy; towards 1 it evaluates its best actions. The
            default is the paper's for locomotion.
        temperature: A high one clones the log; a low one copies only its best actions. By default
            0.3 in the log's unit, times its strictness or 0.3, whichever is more.
    """

    expectile: Annotated[float, Within(0.5, 0.999)] = 0.7
    temperature: Positive = suited(lambda needs: needs.temperature)
    paper: ClassVar[dict[str, Any]] = USUAL_IN_PAPERS | {
        "temperature": 1 / 3,
        "reward_scaling": "returns",
    }


class IQL(Learner):
    settings_type: ClassVar[type[Settings]] = IQLSettings
    trains = ("value", "actor", "critic")
    remedy = "lower expectile"

    def __init__(self, settings: IQLSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor(), workshop.critic()
        self.value, self.target_critic = workshop.network(1, values=True), frozen_copy(self.critic)
        self._scored = WeakKeyDictionary[Batch, Tensor]()

    def objectives(self) -> list[Objective]:
        decay = _PAPERS_STEPS if self.settings.published else None
        return [
            replace(x, decay_steps=decay) if x.name == "actor" else x for x in super().objectives()
        ]

    def advantage(self, batch: Batch, q: Tensor | None = None) -> Tensor:
        return (self._target_q(batch) if q is None else q) - self.value(batch.state)[..., 0]

    def value_loss(self, batch: Batch) -> Tensor:
        self._scored[batch] = self._target_q(batch)  # the actor's loss, next, needs the same
        u = self.advantage(batch, self._scored[batch])
        return (self.settings.expectile - (u < 0).float()).abs() * u.square()

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            target = batch.backup(self.value(batch.next_state)[..., 0])
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            advantage = self.advantage(batch, self._scored.pop(batch, None))
        policy, temperature = self.actor(batch.state), self.settings.temperature
        return weighted_cloning_loss(policy, batch.action, advantage, temperature=temperature)

    def _target_q(self, batch: Batch) -> Tensor:
        return self.target_critic(batch.state, batch.action).amin(0)
