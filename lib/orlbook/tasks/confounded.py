"""Problems whose behavior policy sees more of the state than its log shows."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from orlbook.logs import Log
from orlbook.mdp import MDP, expected_return
from orlbook.tasks.build import build_mdp
from orlbook.tasks.collecting import collect, enumerate_episodes, observed


@dataclass(frozen=True, eq=False)
class Confounded:
    """A process, a behavior policy that sees its true state, and what the log shows of that.

    Attributes:
        mdp: Over the S true states.
        behavior: [S, A], the behavior policy.
        observation: [S], the state as it is logged.
        horizon: The most steps in an episode. Nothing is discounted.
    """

    mdp: MDP
    behavior: Tensor
    observation: Tensor
    horizon: int

    def value(self, target: Tensor) -> Tensor:
        """The truth.

        Args:
            target: [O, A], a policy over the logged states.

        Returns:
            Its exact expected return.
        """
        return expected_return(self.mdp, target[self.observation], gamma=1, horizon=self.horizon)

    def collect(self, n_episodes: int, rng: np.random.Generator, *, probs: bool = False) -> Log:
        """Run the behavior policy.

        Args:
            n_episodes: How many.
            rng: The source of every random draw.
            probs: Also log the probabilities that it really used.

        Returns:
            A log of the observations.
        """
        log = collect(self.mdp, self.behavior, n_episodes, rng, horizon=self.horizon)
        return self._shown(log, probs)

    def enumerate(self, *, probs: bool = False) -> tuple[Log, Tensor]:
        """Every episode of true states once.

        Args:
            probs: As for `collect`.

        Returns:
            A log of their observations, and the [N] probabilities of its episodes.
        """
        log, chances = enumerate_episodes(self.mdp, self.behavior, horizon=self.horizon)
        return self._shown(log, probs), chances

    def _shown(self, log: Log, probs: bool) -> Log:
        log = observed(log, self.observation)
        return log if probs else replace(log, behavior_prob=None)


def fresh_coin(horizon: int = 1) -> Confounded:
    """Action 1 is always worse, and looks better: it is taken more often when a coin is lucky.

    The coin U, an unobserved confounder, is fair and is tossed anew at each step. The behavior
    policy takes action 1 with probability 0.2 or 0.8, so the true odds are 4. The reward is 1 with
    probability 0.2 + 0.7 U + 0.1 (s - a), and otherwise 0. It is also the next logged state s,
    which starts at 0.

    Args:
        horizon: The steps in an episode.

    Returns:
        The problem. True state 2 s + U is logged as s.
    """
    outcomes = []
    for s, u, action, reward, coin in product((0, 1), repeat=5):
        chance = (2 + 7 * u + s - action) / 10
        prob = (chance if reward else 1 - chance) / 2
        outcomes.append((2 * s + u, action, 2 * reward + coin, prob, float(reward)))
    return _tossed(build_mdp(outcomes), [0.2, 0.8] * 2, horizon)


def lasting_coin() -> Confounded:
    """Two steps in which actions do not matter, and an unobserved coin that lasts for both.

    The behavior policy first takes action 1 with probability 0.2 or 0.8, by the coin U. The next
    logged state is 1 plus that action, which it then repeats with probability 0.9. The only reward
    is U, at the end. So every policy earns 0.5, and the true odds are 4.

    Returns:
        The problem. True state 2 s + U is logged as s.
    """
    outcomes = [
        (2 * s + u, action, 2 * (s or 1 + action) + u, 1.0, float(u if s else 0))
        for s, u, action in product(range(3), (0, 1), (0, 1))
    ]
    return _tossed(build_mdp(outcomes), [0.2, 0.8, 0.1, 0.1, 0.9, 0.9], 2)


def _tossed(mdp: MDP, chances: list[float], horizon: int) -> Confounded:
    states, chance = torch.arange(mdp.n_states), mdp.start.new_tensor(chances)
    mdp = replace(mdp, start=(states < 2).to(chance) / 2)
    return Confounded(mdp, torch.stack([1 - chance, chance], 1), states // 2, horizon)
