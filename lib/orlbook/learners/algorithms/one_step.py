"""One-step RL (Brandfonbrener et al., 2021, arXiv:2106.08909): value the logger, and improve once.

    value:  1/2 E_D (V(s) - Qbar(s, a))^2
    critic: 1/2 (Q(s, a) - r - gamma (1 - terminated) V(s'))^2
    actor:  -E_D [exp((Qbar(s, a) - V(s)) / temperature) log pi(a|s)]

Neither critic depends on the actor, so they estimate Q and V of the logging policy, and the actor
is pi_b exp(Q / temperature), normalized. It plans for the logger to take over after one action.

Departures from the paper: the backup averages over the logged actions in s', through V, where the
paper's SARSA takes the one that came next. So an episode's last row is of use, and a logger that
remembers its past is valued as the Markov policy with the same frequencies. All three networks
train together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import check_positive
from orlbook.fitting import Objective
from orlbook.fitting.networks import frozen_copy
from orlbook.learners.constraints import weighted_cloning_loss
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.replay import Batch
from orlbook.learners.settings import Settings


@dataclass(frozen=True, kw_only=True)
class OneStepSettings(Settings):
    """
    Attributes:
        temperature: A high one clones the log; a low one is greedy among its actions.
    """

    temperature: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(temperature=self.temperature)


class OneStep(Learner):
    name, settings_type = "one_step", OneStepSettings
    _nearer = "lower learning_rate"

    def __init__(self, settings: OneStepSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.critic = workshop.actor(), workshop.critic(copies=1)
        self.value, self.target_critic = workshop.network(1, values=True), frozen_copy(self.critic)

    def advantage(self, batch: Batch) -> Tensor:
        return self.target_critic(batch.state, batch.action)[0] - self.value(batch.state)[..., 0]

    def value_loss(self, batch: Batch) -> Tensor:
        return 0.5 * self.advantage(batch).square().mean(-1)

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            target = batch.backup(self.value(batch.next_state)[..., 0])
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            advantage = self.advantage(batch)
        policy, temperature = self.actor(batch.state), self.settings.temperature
        return weighted_cloning_loss(policy, batch.action, advantage, temperature=temperature)

    def objectives(self) -> list[Objective]:
        return [
            self.objective("value", self.value_loss),
            self.objective("actor", self.actor_loss),
            self.objective("critic", self.critic_loss),
        ]
