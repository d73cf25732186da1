"""Batch-constrained Q-learning over discrete actions (Fujimoto et al., 2019, arXiv:1910.01708).

    pi(s) = argmax of Q(s, a) over the actions with G(a|s) >= tau max_b G(b|s)
    y = r + gamma (1 - terminated) Qbar(s', pi(s'))

G is a clone of the behavior policy. With tau = 0 this is double Q-learning, and with 1 it is the
clone's likeliest action. Under masks the maximum is over the allowed actions.

Departures from the paper: the loss is squared, since Huber's would learn something nearer the
median of skewed rewards than their mean; G shares no layer with Q, and has no penalty on its
logits, which would pull rare actions over the threshold; and the target trails by Polyak averaging.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orlbook.fitting.networks import MLP, frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.networks.actors import FORBIDDEN, Actor
from orlbook.learners.networks.critics import bellman_loss
from orlbook.learners.networks.heads import Head, weights_of
from orlbook.learners.replay import Batch
from orlbook.learners.settings import Share, ValueSettings


@dataclass(frozen=True, kw_only=True)
class DiscreteBCQSettings(ValueSettings):
    """The settings of `bcq` over discrete actions.

    Attributes:
        threshold: tau. The default is the paper's.
    """

    threshold: Share = 0.3


def among_likely(q: Tensor, probs: Tensor, threshold: float) -> Tensor:
    """[..., A] values, with those of the actions that the clone finds unlikely out of reach."""
    return q.masked_fill(probs < threshold * probs.amax(-1, keepdim=True), FORBIDDEN)


class DiscreteBCQHead(Head):
    """Q, over the actions that a clone finds likely."""

    kind = "discrete_bcq"

    def __init__(
        self, *, sizes: list[int], threshold: float, masked: bool, layer_norm: bool
    ) -> None:
        super().__init__(sizes=sizes, threshold=threshold, masked=masked, layer_norm=layer_norm)
        rng = np.random.default_rng(0)
        self.behavior = Actor(MLP(sizes, rng), "categorical", masked=masked)
        self.q = MLP(sizes, rng, layer_norm=layer_norm)

    def forward(self, inputs: Tensor, previous: None) -> Tensor:
        probs = self.behavior(inputs[None]).probs
        return among_likely(self.q(inputs[None]), probs, self.config["threshold"])[0]


class DiscreteBCQ(Learner):
    """Deploys the greedy action. Its stochastic policy is the softmax of the scaled Q."""

    name, actions = "bcq", ("discrete",)
    settings_type = DiscreteBCQSettings
    trains = ("behavior", "critic")
    remedy = "raise threshold"

    def __init__(self, settings: DiscreteBCQSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.behavior, self.critic = workshop.actor(), workshop.critic(copies=1)
        self.target_critic = frozen_copy(self.critic)

    def behavior_loss(self, batch: Batch) -> Tensor:
        return -self.behavior(batch.state).log_prob(batch.action)

    def critic_loss(self, batch: Batch) -> Tensor:
        action = self.deployed_action(batch.next_state)
        target = batch.backup(self.target_critic(batch.next_state, action)[0])
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def heads(self, member: int) -> list[Head]:
        weights = weights_of(member, {"behavior.net": self.behavior.net, "q": self.critic.net})
        config = {"sizes": self.critic.net.sizes, "threshold": self.settings.threshold}
        config |= {"masked": self.critic.masked, "layer_norm": self.settings.layer_norm}
        return [DiscreteBCQHead.restore(config, weights)]

    @torch.no_grad()
    def deployed_action(self, state: Tensor) -> Tensor:
        q, probs = self.critic.every_action(state)[0], self.behavior(state).probs
        return among_likely(q, probs, self.settings.threshold).argmax(-1)
