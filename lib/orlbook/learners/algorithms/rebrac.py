"""ReBRAC (Tarasov et al., 2023, arXiv:2305.09836): TD3+BC with a penalty in the critic too.

    y = r + gamma (1 - terminated) [min_j Qbar_j(s', a~) - beta_2 |a~ - a'|^2]
    actor: beta_1 |pi(s) - a|^2 - min_j Q_j(s, pi(s)) / mean |min_j Q_j|

Here a~ is the target actor's action plus clipped noise, and a' the logged next action. Squares are
summed over dimensions. As in TD3+BC, |Q| is taken about the log's own zero of reward.

Departures from the paper: the weights follow the log's coverage, where the paper tunes them for
each; beta_2 is in units of the rewards' spread; an episode's last row has no a', and so no penalty;
and networks and batches have the sizes of the other learners, not three layers and 1,024 rows.
"""

from dataclasses import dataclass

from torch import Tensor

from orlbook.learners.algorithms.td3bc import TD3, TD3Settings
from orlbook.learners.networks.critics import relative_value
from orlbook.learners.replay import Batch
from orlbook.learners.settings import NonNegative, suited


@dataclass(frozen=True, kw_only=True)
class ReBRACSettings(TD3Settings):
    """The settings of `rebrac`.

    Attributes:
        actor_penalty: beta_1, the actor's pull towards the logged action. By default 0.07 times
            the log's strictness.
        critic_penalty: beta_2, what the backup pays for leaving the logged next action. By default
            0.01 times the log's strictness, in its unit.
    """

    actor_penalty: NonNegative = suited(lambda needs: 0.07 * needs.strictness)
    critic_penalty: NonNegative = suited(lambda needs: 0.01 * needs.weight)


class ReBRAC(TD3):
    settings_type, looks_ahead = ReBRACSettings, True
    remedy = "raise actor_penalty"

    def next_value(self, batch: Batch, action: Tensor) -> Tensor:
        distance = (action - batch.next_action).square().sum(-1).nan_to_num(0)
        return super().next_value(batch, action) - self.settings.critic_penalty * distance

    def actor_loss(self, batch: Batch) -> Tensor:
        action = self.actor(batch.state).mode
        distance = (action - batch.action).square().sum(-1)
        value = relative_value(self.critic(batch.state, action).amin(0), self.zero, batch)
        return self.settings.actor_penalty * distance - value

    def reward_shaping(self) -> float:
        return float(self.settings.critic_penalty * self.replay.units.n_actions)
