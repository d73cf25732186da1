"""Behavior cloning (Pomerleau, 1989): maximize E_D log pi(a|s), and ignore the rewards.

Over continuous actions the policy is Gaussian with one spread for all states, so its mean is the
least-squares fit to the logged actions.
"""

from torch import Tensor

from orlbook.learners.base import Learner, Workshop
from orlbook.learners.replay import Batch
from orlbook.learners.settings import Settings


class BC(Learner):
    bootstraps, scales_rewards = False, False
    trains = ("actor",)

    def __init__(self, settings: Settings, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self.actor = workshop.actor()

    def actor_loss(self, batch: Batch) -> Tensor:
        return -self.actor(batch.state).log_prob(batch.action)
