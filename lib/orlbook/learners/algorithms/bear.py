"""BEAR: bootstrapping error accumulation reduction (Kumar et al., 2019, arXiv:1906.00949).

    y = r + gamma (1 - terminated) max_k [0.75 min_j Qbar_j + 0.25 max_j Qbar_j](s', a_k)
    actor: -E min_j Q_j(s, a) + lambda (MMD(pi(.|s), behavior(.|s)) - epsilon)

The a_k come from the target actor. MMD compares a few actions per state, before the tanh, and
lambda grows while its mean exceeds epsilon. So few samples give even equal distributions a positive
MMD. That floor can lie above the paper's epsilon: lambda then grows without end, and the actor only
clones. So epsilon is counted from the floor, the MMD between two samples of the behavior model.

Departures from the paper: the behavior model is a squashed Gaussian, not a variational
autoencoder with clipped codes, whose narrow samples have a low floor; there are two critics and no
penalty on their variance; in place of a warm-up of pure cloning, lambda starts high and the actor
keeps a weak cloning term; the bandwidth is per action dimension; and by default the policy is
deployed at its median, not as the best of several draws.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook.fitting.networks import frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.constraints import (
    AnchoredSettings,
    Kernel,
    Multiplier,
    cloning_loss,
    squared_mmd,
)
from orlbook.learners.networks.best_draw import BestDraw, BestDrawHead, even_draws
from orlbook.learners.networks.critics import bellman_loss, best_blend
from orlbook.learners.networks.heads import Head
from orlbook.learners.replay import Batch
from orlbook.learners.settings import Positive, Share

# The square root has no derivative at zero.
_UNDER_THE_ROOT = 1e-6


@dataclass(frozen=True, kw_only=True)
class BEARSettings(AnchoredSettings):
    """The settings of `bear`.

    Attributes:
        mmd_threshold: epsilon. The paper has 0.05, counted from zero. The slack of a looser budget
            goes to rare states, such as an episode's first.
        above_floor: Whether epsilon is counted from the floor, or from zero as in the paper.
        kernel: `laplacian` or `gaussian`. The paper tries both.
        bandwidth: The kernel's, for each action dimension. The default is one of the paper's.
        n_mmd_samples: The draws from each side. With few, MMD compares supports more than
            densities, which is the paper's aim.
        n_target_samples: The draws in a backup, as many as `bcq` takes.
        n_deployed_samples: The trained policy takes the best of this many fixed draws, by Q. More
            than one helps on a broad log, and hurts on a narrow one, where Q cannot rank them.
        min_weight: The share of the smaller critic in the target. The default is the paper's.
    """

    mmd_threshold: Positive = 0.02
    kernel: Kernel = "laplacian"
    bandwidth: Positive = 20.0
    n_mmd_samples: int = 4
    n_target_samples: int = 10
    n_deployed_samples: int = 1
    min_weight: Share = 0.75
    above_floor: bool = True


class BEAR(Learner):
    actions = ("continuous",)
    settings_type = BEARSettings
    trains = ("behavior", "critic", "actor", "mmd")
    remedy = "lower mmd_threshold"

    def __init__(self, settings: BEARSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.behavior = workshop.actor("squashed"), workshop.actor("squashed")
        self.critic = workshop.critic()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.mmd = Multiplier(100.0, workshop.members)

    def behavior_loss(self, batch: Batch) -> Tensor:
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
        ours = policy.sample_before_tanh(self.noise, count)
        with torch.no_grad():
            behavior, allowed = self.behavior(batch.state), settings.mmd_threshold
            theirs = behavior.sample_before_tanh(self.noise, count)
            if settings.above_floor:
                again = behavior.sample_before_tanh(self.noise, count)
                allowed = allowed + batch.mean(self.distance(again, theirs))
        loss = -self.critic(batch.state, ours[0].tanh()).amin(0)
        loss = loss + settings.cloning_weight * cloning_loss(policy.mode, batch)
        return self.mmd.lagrangian(loss, batch.mean(self.distance(ours, theirs)) - allowed)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """[M, B], the MMD between [n, M, B, d] draws."""
        bandwidth = self.settings.bandwidth * x.shape[-1]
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
