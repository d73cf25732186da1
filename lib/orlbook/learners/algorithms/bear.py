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

from orlbook._utils.errors import check_positive, check_within
from orlbook.fitting import Objective
from orlbook.fitting.networks import frozen_copy
from orlbook.learners.constraints import (
    AnchoredSettings,
    Kernel,
    Multiplier,
    cloning_loss,
    squared_mmd,
)
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.networks.best_draw import BestDraw, even_draws
from orlbook.learners.networks.critics import bellman_loss, best_blend
from orlbook.learners.networks.heads import BestDrawHead, Head
from orlbook.learners.replay import Batch
from orlbook.learners.settings import changed

# The square root has no derivative at zero.
_UNDER_THE_ROOT = 1e-6


@dataclass(frozen=True, kw_only=True)
class BEARSettings(AnchoredSettings):
    """
    Attributes:
        mmd_threshold: epsilon.
        above_floor: Whether epsilon is counted from the floor, or from zero as in the paper.
        min_weight: The share of the smaller critic in the target.
        n_deployed_samples: The trained policy takes the best of this many fixed draws, by Q. More
            than one helps on a broad log, and hurts on a narrow one, where Q cannot rank them.
    """

    mmd_threshold: float = changed(0.02, formerly=0.05)
    kernel: Kernel = "laplacian"
    bandwidth: float = 20.0
    n_mmd_samples: int = 4
    n_target_samples: int = 10
    n_deployed_samples: int = 1
    min_weight: float = 0.75
    above_floor: bool = changed(True, formerly=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(mmd_threshold=self.mmd_threshold, bandwidth=self.bandwidth)
        check_within(0, 1, min_weight=self.min_weight)


class BEAR(Learner):
    actions = ("continuous",)
    settings_type = BEARSettings
    _nearer = "lower mmd_threshold"

    def __init__(self, settings: BEARSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor, self.behavior = workshop.actor("squashed"), workshop.actor("squashed")
        self.critic = workshop.critic()
        self.target_actor, self.target_critic = frozen_copy(self.actor), frozen_copy(self.critic)
        self.mmd = Multiplier(100.0, workshop.members)

    def behavior_loss(self, batch: Batch) -> Tensor:
        return -self.behavior(batch.state).log_prob(batch.action).mean(-1)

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
                allowed = allowed + self.distance(again, theirs)
        loss = -self.critic(batch.state, ours[0].tanh()).amin(0).mean(-1)
        loss = loss + settings.cloning_weight * cloning_loss(policy.mode, batch.action)
        return self.mmd.lagrangian(loss, self.distance(ours, theirs) - allowed)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """[M], the mean MMD between [n, M, B, d] draws."""
        bandwidth = self.settings.bandwidth * x.shape[-1]
        squared = squared_mmd(x, y, bandwidth=bandwidth, kernel=self.settings.kernel)
        return (squared + _UNDER_THE_ROOT).sqrt().mean(-1)

    def heads(self, member: int) -> list[Head]:
        chooser = self._chooser()
        if chooser is None:
            return super().heads(member)
        head = BestDrawHead.of(chooser.weights_of(member), layer_norm=self.critic.net.layer_norm)
        return [*super().heads(member), head]

    def _deployed(self, state: Tensor) -> Tensor:
        chooser, policy = self._chooser(), self.actor(state)
        return chooser(state, policy) if chooser else policy.mode

    def _chooser(self) -> BestDraw | None:
        if self.settings.n_deployed_samples == 1:
            return None
        draws = even_draws(self.settings.n_deployed_samples, self.replay.units.n_actions)
        return BestDraw(self.critic, draws.to(self.noise.device))

    def objectives(self) -> list[Objective]:
        return [
            self.objective("behavior", self.behavior_loss),
            self.objective("critic", self.critic_loss),
            self.objective("actor", self.actor_loss),
            *self.mmd.objectives("mmd"),
        ]
