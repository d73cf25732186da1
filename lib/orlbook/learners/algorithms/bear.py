"""BEAR: bootstrapping error accumulation reduction (Kumar et al., 2019, arXiv:1906.00949).

    y = r + gamma (1 - terminated) max_k [w min_j Qbar_j + (1 - w) max_j Qbar_j](s', a_k)
    actor: -E min_j Q_j(s, a) + lambda (MMD(pi(.|s), behavior(.|s)) - epsilon)

The a_k come from the target actor. MMD compares a few actions per state, before the tanh, and
lambda grows while its mean exceeds epsilon. So few samples give even equal distributions a positive
MMD. That floor can lie above the paper's epsilon: lambda then grows without end, and the actor only
clones. So epsilon is counted from the floor, the MMD between two samples of the behavior model.

Departures from the paper, unless `published`: the behavior model is a squashed Gaussian, not a
variational autoencoder with clipped codes, whose narrow samples have a low floor; in place of a
warm-up, lambda starts high and the actor keeps a cloning term; the bandwidth is per action
dimension; and the policy is deployed at its median, not as the best of several draws. As in the
authors' own runs, there is no penalty on the critics' variance.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.learners.algorithms.bcq import SIZES_IN_PAPER
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import (
    AnchoredSettings,
    Kernel,
    Multiplier,
    WarmUp,
    cloning_loss,
    squared_mmd,
)
from orlbook.learners.networks.autoencoder import LATENT_CLIP, decoded
from orlbook.learners.networks.best_draw import BestDraw, BestDrawHead, even_draws
from orlbook.learners.networks.critics import bellman_loss, best_blend
from orlbook.learners.networks.heads import Head
from orlbook.learners.replay import Batch
from orlbook.learners.settings import (
    Positive,
    Share,
    suited,
)

# The square root has no derivative at zero.
_UNDER_THE_ROOT = 1e-6


@dataclass(frozen=True, kw_only=True)
class BEARSettings(AnchoredSettings):
    """The settings of `bear`.

    Attributes:
        mmd_threshold: epsilon. The paper has 0.05, counted from zero. By default 0.02, over the
            log's strictness.
        n_critics: The authors' code has 2.
        n_step: By default 3, so that a critic learns of endings before its maximum can step round
            them. It is 1 on a log so broad that the next logged actions are nearly random.
        above_floor: Whether epsilon is counted from the floor, or from zero as in the paper.
        kernel: `laplacian` or `gaussian`. The paper tries both.
        bandwidth: The kernel's, for each action dimension. If `published` it is for all together,
            and 2 sigma of the authors' Laplacian kernel.
        n_mmd_samples: The draws from each side. With few, MMD compares supports more than
            densities, which is the paper's aim.
        n_target_samples: The draws in a backup. The paper has 10, whose best is overestimated more.
        n_deployed_samples: The trained policy takes the best of this many fixed draws, by Q. More
            than one helps on a broad log, and hurts on a narrow one, where Q cannot rank them.
        min_weight: The share of the least critic in the target. The paper has 0.75.
        warm_up: The first steps, in which the actor ignores Q.
        generator_sizes: If `published`, the autoencoder's hidden layers.
    """

    mmd_threshold: Positive = suited(lambda needs: 0.02 / needs.strictness)
    n_critics: int = 4
    n_step: int = suited(lambda needs: 3 if needs.strictness > 0.1 else 1)
    kernel: Kernel = "laplacian"
    bandwidth: Positive = 20.0
    n_mmd_samples: int = 4
    n_target_samples: int = 2
    n_deployed_samples: int = 1
    min_weight: Share = 1.0
    above_floor: bool = True
    warm_up: int = field(default=0, metadata={"least": 0})
    generator_sizes: tuple[int, ...] | None = None
    paper: ClassVar[dict[str, Any]] = SIZES_IN_PAPER | {
        "multiplier_learning_rate": 1e-3,
        "mmd_threshold": 0.05,
        "above_floor": False,
        "n_mmd_samples": 5,
        "n_step": 1,
        "n_target_samples": 10,
        "min_weight": 0.75,
        "n_deployed_samples": 10,
        "cloning_weight": 0.0,
        "warm_up": 20_000,
    }


class BEAR(Learner):
    actions = ("continuous",)
    settings_type = BEARSettings
    trains = ("behavior", "critic", "actor", "mmd")
    remedy = "lower mmd_threshold"

    def __init__(self, settings: BEARSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, sizes = (
            workshop.actor("squashed"),
            settings.generator_sizes or settings.hidden_sizes,
        )
        self.behavior: Any = (
            workshop.autoencoder(sizes) if settings.published else workshop.actor("squashed")
        )
        self.critic = workshop.critic()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        first, rate = 1.0 if settings.published else 100.0, settings.multiplier_learning_rate
        self.mmd, self.warm_up = (
            Multiplier(first, workshop.members, rate=rate),
            WarmUp(settings.warm_up),
        )

    def behavior_loss(self, batch: Batch) -> Tensor:
        if self.settings.published:
            return self.behavior.loss(batch, self.noise)
        return -self.behavior(batch.state).log_prob(batch.action)

    def critic_loss(self, batch: Batch) -> Tensor:
        policy = self.target_actor(batch.next_state)
        actions = policy.sample(self.noise, self.settings.n_target_samples)
        q = self.target_critic(batch.next_state, actions)
        target = batch.backup(best_blend(q, self.settings.min_weight))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def actor_loss(self, batch: Batch) -> Tensor:
        settings = self.settings
        policy, count = self.actor(batch.state), settings.n_mmd_samples
        z = self.noise.normal(count, *batch.action.shape)
        z = z.clamp(-LATENT_CLIP, LATENT_CLIP) if settings.published else z
        ours = torch.addcmul(policy.mean, policy.log_std.exp(), z)
        with torch.no_grad():
            draw, allowed = self._behavior_draws(batch), settings.mmd_threshold
            theirs = draw()
            if settings.above_floor:
                allowed = allowed + batch.mean(self.distance(draw(), theirs))
        if settings.published:
            value = self.critic(batch.state, ours.tanh()).mean(1).amin(0)
        else:
            value = self.critic(batch.state, ours[0].tanh()).amin(0)
        loss = -(self.warm_up(0 * value, value) if settings.warm_up else value)
        loss = loss + settings.cloning_weight * cloning_loss(policy.mode, batch)
        excess = batch.mean(self.distance(ours, theirs)) - allowed
        return (
            loss + self.mmd.charge(excess)
            if settings.published
            else self.mmd.lagrangian(loss, excess)
        )

    def _behavior_draws(self, batch: Batch) -> Callable[[], Tensor]:
        """Each call gives [n, M, B, d] actions before the tanh."""
        count, (*rows, k) = self.settings.n_mmd_samples, batch.action.shape
        if not self.settings.published:
            return partial(self.behavior(batch.state).sample_before_tanh, self.noise, count)
        decoder = self.behavior.decoder
        return lambda: decoded(decoder, batch.state, self.noise.normal(count, *rows, 2 * k))

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """[M, B], the MMD between [n, M, B, d] draws."""
        bandwidth = self.settings.bandwidth * (1 if self.settings.published else x.shape[-1])
        squared = squared_mmd(x, y, bandwidth=bandwidth, kernel=self.settings.kernel)
        return (squared + _UNDER_THE_ROOT).sqrt()

    def heads(self, member: int) -> list[Head]:
        actor, net, copies = super().heads(member), self.critic.net, self.critic.copies
        if (count := self.settings.n_deployed_samples) == 1:
            return actor
        own = slice(member, None, net.members // copies)
        draws = even_draws(count, self.replay.units.n_actions)
        weights = {f"chooser.critic.net.{name}": x[own] for name, x in net.state_dict().items()}
        config = {"sizes": net.sizes, "copies": copies, "draws": list(draws.shape)}
        config["layer_norm"] = net.layer_norm
        return [*actor, BestDrawHead.restore(config, weights | {"chooser.draws": draws})]

    def deployed_action(self, state: Tensor) -> Tensor:
        policy, count = self.actor(state), self.settings.n_deployed_samples
        draws = even_draws(count, self.replay.units.n_actions).to(state)
        return BestDraw(self.critic, draws)(state, policy) if count > 1 else policy.mode
