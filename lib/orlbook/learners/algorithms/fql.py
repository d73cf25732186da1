"""Flow Q-learning (Park, Li and Levine, 2025, arXiv:2502.02538).

    flow:   |v(s, x, t) - (a - z)|^2,  x = (1 - t) z + t a,  z normal, t uniform
    F(s, z): Euler's method on dx/dt = v from x = z, which draws from the behavior policy
    critic: y = r + gamma (1 - terminated) min_j Qbar_j(s', f(s', z))
    actor:  alpha |f(s, z) - F(s, z)|^2 - mean_j Q_j(s, f(s, z)) / mean |Q|,  the same z in both

Each draw of the one-pass policy f is held near one draw of the flow. So f can keep several modes,
where a term that holds it near all the logged actions takes their mean.

Departures from the paper: alpha follows the log's coverage, where the paper tunes it; so Q is
divided by its mean size, as in TD3+BC, which the authors' code has as an option; networks have the
sizes of the other learners; and unless it is asked to sample, the policy takes the most typical of
some fixed draws, so that a state always gets the same action.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orlbook.fitting.networks import MLP, frozen_copy
from orlbook.learners.base import Learner, Workshop
from orlbook.learners.networks.actors import Pushforward
from orlbook.learners.networks.best_draw import even_draws
from orlbook.learners.networks.critics import bellman_loss, best_blend, relative_value
from orlbook.learners.networks.heads import Head, weights_of
from orlbook.learners.replay import Batch
from orlbook.learners.settings import ActorCriticSettings, NonNegative, Share, suited

_N_DRAWS = 32


@dataclass(frozen=True, kw_only=True)
class FQLSettings(ActorCriticSettings):
    """The settings of `fql`.

    Attributes:
        alpha: The pull towards the flow's draw. A large one clones the log. By default 1.5 times
            the square of the log's strictness.
        n_critics: The paper has 2.
        min_weight: The share of the least critic in the target, beside the greatest. The paper
            takes the mean of two, which is 0.5, or on some tasks the least.
        relative: Divide Q by its mean size, about the log's own zero of reward. Otherwise Q is in
            units of the rewards' spread, and the best alpha differs widely between logs.
        flow_steps: Euler steps. With one, the flow gives the mean action. The default is the
            paper's.
    """

    alpha: NonNegative = suited(lambda needs: 1.5 * needs.strictness**2)
    n_critics: int = 4
    min_weight: Share = 1.0
    relative: bool = True
    flow_steps: int = 10


def integrate(flow: MLP, state: Tensor, z: Tensor, steps: int) -> Tensor:
    """[M, B, k], F(s, z), within the range of actions."""
    x = z
    for step in range(steps):
        t = torch.full_like(x[..., :1], step / steps)
        x = x + flow(torch.cat([state, x, t], -1)) / steps
    return x.clamp(-1, 1)


class FlowHead(Head):
    """The one-pass policy. The flow is needed only to train it."""

    kind = "flow"
    draws: Tensor

    def __init__(self, *, sizes: list[int], count: int) -> None:
        super().__init__(sizes=sizes, count=count)
        self.net = MLP(sizes, np.random.default_rng(0))
        self.register_buffer("draws", even_draws(count, sizes[-1]))

    def forward(self, inputs: Tensor, previous: None) -> Pushforward:
        return Pushforward(self.net, inputs[None], self.draws)


class FQL(Learner):
    actions = ("continuous",)
    settings_type = FQLSettings
    trains = ("flow", "critic", "one_pass")
    acts_by = "one_pass"
    remedy = "raise alpha"
    zero: Tensor

    def __init__(self, settings: FQLSettings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        k = workshop.n_actions
        self.flow = workshop.network(k, extra_inputs=k + 1)
        self.one_pass, self.critic = workshop.network(k, extra_inputs=k), workshop.critic()
        self.target_critic = frozen_copy(self.critic)
        zero = torch.tensor(-self.replay.offset / self.replay.scale)
        self.register_buffer("zero", zero, persistent=False)

    def flow_loss(self, batch: Batch) -> Tensor:
        z = self.noise.normal(*batch.action.shape)
        t = (self.noise.uniform(*batch.reward.shape, 1) + 1) / 2
        velocity = self.flow(torch.cat([batch.state, z.lerp(batch.action, t), t], -1))
        return (velocity - (batch.action - z)).square().mean(-1)

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            z = self.noise.normal(*batch.action.shape)
            action = self.one_pass(torch.cat([batch.next_state, z], -1)).clamp(-1, 1)
            q = self.target_critic(batch.next_state, action[None])
            target = batch.backup(best_blend(q, self.settings.min_weight))
        return bellman_loss(self.critic(batch.state, batch.action), target)

    def one_pass_loss(self, batch: Batch) -> Tensor:
        z = self.noise.normal(*batch.action.shape)
        with torch.no_grad():
            drawn = integrate(self.flow, batch.state, z, self.settings.flow_steps)
        action = self.one_pass(torch.cat([batch.state, z], -1))
        q = self.critic(batch.state, action.clamp(-1, 1)).mean(0)
        value = relative_value(q, self.zero, batch) if self.settings.relative else q
        return self.settings.alpha * (action - drawn).square().mean(-1) - value

    def heads(self, member: int) -> list[Head]:
        weights = weights_of(member, {"net": self.one_pass})
        weights["draws"] = even_draws(_N_DRAWS, self.replay.units.n_actions)
        return [FlowHead.restore({"sizes": self.one_pass.sizes, "count": _N_DRAWS}, weights)]

    def deployed_action(self, state: Tensor) -> Tensor:
        draws = even_draws(_N_DRAWS, self.replay.units.n_actions).to(state)
        return Pushforward(self.one_pass, state, draws).mode
