"""Batch-constrained Q-learning (Fujimoto, Meger and Precup, 2019, arXiv:1812.02900).

    generator: a variational autoencoder of the logged actions, whose decoder is G(s, z)
    proposal:  G(s, z) + Phi tanh xi(s, G(s, z)),  z normal and clipped to [-0.5, 0.5]
    y = r + gamma (1 - terminated) max_k [0.75 min_j Qbar_j + 0.25 max_j Qbar_j](s', proposal_k)
    perturbation: -Q_1(s, proposal)

The policy takes the proposal that Q_1 likes best, so it is never more than Phi from an action that
the generator could have written.

Departures from the paper: by default the autoencoder is no wider than the other networks; and the
deployed policy's z are fixed, so that a state always gets the same action, and a log can value the
policy.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from orlbook.fitting.networks import MLP, frozen_copy, in_chunks
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.networks.autoencoder import decoded
from orlbook.learners.networks.best_draw import best_of, even_draws
from orlbook.learners.networks.critics import ContinuousCritic, bellman_loss, best_blend, paired
from orlbook.learners.networks.heads import Head, weights_of
from orlbook.learners.replay import Batch
from orlbook.learners.settings import USUAL_IN_PAPERS, ActorCriticSettings, Share, Within, suited

# BEAR's code is built on BCQ's, and has these too.
SIZES_IN_PAPER: dict[str, Any] = USUAL_IN_PAPERS | {
    "hidden_sizes": (400, 300),
    "generator_sizes": (750, 750),
    "batch_size": 100,
    "learning_rate": 1e-3,
}


@dataclass(frozen=True, kw_only=True)
class BCQSettings(ActorCriticSettings):
    """The settings of `bcq` over continuous actions.

    Attributes:
        max_perturbation: Phi, as a share of half the range of actions. By default the paper's
            0.05, over the log's strictness.
        n_target_samples: The proposals in a backup. The default is the paper's.
        n_deployed_samples: Those among which the trained policy chooses. It can afford more, as
            it does so once for each state.
        min_weight: The share of the smaller critic in the target. The default is the paper's.
        generator_sizes: The autoencoder's hidden layers. By default, `hidden_sizes`.
    """

    max_perturbation: Annotated[float, Within(0, 2)] = suited(
        lambda needs: min(0.05 / needs.strictness, 2)
    )
    n_target_samples: int = 10
    n_deployed_samples: int = 100
    min_weight: Share = 0.75
    generator_sizes: tuple[int, ...] | None = None
    paper: ClassVar[dict[str, Any]] = SIZES_IN_PAPER | {"max_perturbation": 0.05}


def propose(decoder: MLP, perturbation: MLP, limit: float, state: Tensor, z: Tensor) -> Tensor:
    """[K, M, B, k] actions, from [K, M, B, 2 k] standard normal draws."""
    action = decoded(decoder, state, z).tanh().detach()
    return (action + limit * paired(perturbation, state, action).tanh()).clamp(-1, 1)


class BCQHead(Head):
    """The best of some fixed proposals."""

    kind = "bcq"
    draws: Tensor

    def __init__(
        self, *, sizes: dict[str, list[int]], limit: float, count: int, layer_norm: bool
    ) -> None:
        super().__init__(sizes=sizes, limit=limit, count=count, layer_norm=layer_norm)
        rng = np.random.default_rng(0)
        self.decoder, self.perturbation = (MLP(sizes[x], rng) for x in ("decoder", "perturbation"))
        self.critic = ContinuousCritic(MLP(sizes["critic.net"], rng, layer_norm=layer_norm), 1)
        self.register_buffer("draws", even_draws(count, 2 * sizes["decoder"][-1]))

    def forward(self, inputs: Tensor, previous: None) -> Tensor:
        def best(part: Tensor) -> Tensor:
            state, z = part[None], self.draws[:, None, None].expand(-1, 1, part.shape[0], -1)
            actions = propose(self.decoder, self.perturbation, self.config["limit"], state, z)
            return best_of(actions, self.critic(state, actions)[0])[0]

        return in_chunks(best, inputs, dim=0)


class BCQ(Learner):
    actions, explores = ("continuous",), False
    settings_type = BCQSettings
    trains = ("generator", "critic", "perturbation")
    acts_by = "perturbation"
    remedy = "lower max_perturbation"

    def __init__(self, settings: BCQSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        k = workshop.n_actions
        self.generator = workshop.autoencoder(settings.generator_sizes or settings.hidden_sizes)
        self.perturbation, self.critic = workshop.network(k, extra_inputs=k), workshop.critic()
        self.target_perturbation = frozen_copy(self.perturbation)
        self.target_critic = frozen_copy(self.critic)

    def proposals(self, perturbation: MLP, state: Tensor, count: int) -> Tensor:
        z = self.noise.normal(count, *state.shape[:2], 2 * self.replay.units.n_actions)
        return propose(
            self.generator.decoder, perturbation, self.settings.max_perturbation, state, z
        )

    def generator_loss(self, batch: Batch) -> Tensor:
        return self.generator.loss(batch, self.noise)

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            count = self.settings.n_target_samples
            actions = self.proposals(self.target_perturbation, batch.next_state, count)
            q = self.target_critic(batch.next_state, actions)
        target = batch.backup(best_blend(q, self.settings.min_weight))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def perturbation_loss(self, batch: Batch) -> Tensor:
        action = self.proposals(self.perturbation, batch.state, 1)[0]
        return -self.critic.first(batch.state, action)

    def heads(self, member: int) -> list[Head]:
        return [self._head(member, self.settings.n_deployed_samples)]

    def deployed_action(self, state: Tensor) -> Tensor:
        """For the curves, the best of as many proposals as a backup has."""
        heads = (self._head(i, self.settings.n_target_samples) for i in range(len(state)))
        return torch.stack(
            [x.to(own.device)(own, None) for x, own in zip(heads, state, strict=True)]
        )

    def _head(self, member: int, count: int) -> Head:
        settings, decoder = self.settings, self.generator.decoder
        parts = {
            "decoder": decoder,
            "perturbation": self.perturbation,
            "critic.net": self.critic.net,
        }
        weights = weights_of(member, parts)
        weights["draws"] = even_draws(count, 2 * self.replay.units.n_actions)
        sizes = {name: net.sizes for name, net in parts.items()}
        config = {"sizes": sizes, "limit": settings.max_perturbation, "count": count}
        return BCQHead.restore(config | {"layer_norm": settings.layer_norm}, weights)
