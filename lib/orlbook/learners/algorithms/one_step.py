"""One-step RL (Brandfonbrener et al., 2021, arXiv:2106.08909): evaluate, and improve once.

    value:  1/2 E_D (V(s) - Qbar(s, a))^2
    critic: 1/2 (Q(s, a) - r - gamma (1 - terminated) V(s'))^2
    actor:  -E_D [exp((Qbar(s, a) - V(s)) / temperature) log pi(a|s)]

Neither critic depends on the actor, so they estimate Q and V of the behavior policy, and the actor
is pi_b exp(Q / temperature), normalized. It plans for pi_b to take over after one action.

Departures from the paper: the backup averages over the logged actions in s', through V, where the
paper's SARSA takes the one that came next. So an episode's last row is of use, and a behavior
policy that remembers its past is valued as the Markov policy with the same frequencies. All three
networks train together.
"""

from dataclasses import dataclass
from typing import ClassVar

from orlbook.learners.algorithms.iql import IQL
from orlbook.learners.settings import ActorCriticSettings, Positive, suited


@dataclass(frozen=True, kw_only=True)
class OneStepSettings(ActorCriticSettings):
    """The settings of `one_step`.

    Attributes:
        temperature: A high one clones the log; a low one is greedy among its actions. The default
            is that of `iql`.
        n_critics: Nothing is maximized, so one is enough.
    """

    temperature: Positive = suited(lambda needs: needs.temperature)
    n_critics: int = 1
    expectile: ClassVar[float] = 0.5


class OneStep(IQL):
    """IQL with the mean for its expectile."""

    name, settings_type = "one_step", OneStepSettings
    remedy = "lower learning_rate"
