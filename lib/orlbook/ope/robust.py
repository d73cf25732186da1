"""The marginal sensitivity model (Tan, 2006), solved exactly for known distributions.

A confounder may move the odds of the logged action by a factor Gamma, either way. The outcomes
that were seen under an action then speak for the true ones only up to a weight

    xi = e + (1 - e) eta,  1 / Gamma <= eta <= Gamma,  E eta = 1,  e = pi_b(a|s)
"""

import math

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma, check_positive
from orlbook.mdp import MDP


def check_odds(odds: float) -> None:
    if not 1 <= odds < math.inf:
        raise InputError(
            f"odds must be finite and at least 1, got {odds:g}. They are a factor either way, so "
            "2 also covers a halving, and 1 means no confounding."
        )


def shortfall(y: Tensor, q: Tensor, odds: Tensor | float) -> Tensor:
    """d = (Gamma - 1) (q - y)+ + (1 - 1 / Gamma) (y - q)+. For any q, E[eta y] >= E[y - d]."""
    gap = y - q
    return torch.maximum(gap * (1 - odds), gap * (1 - 1 / odds))


def worst_mean(y: Tensor, probs: Tensor, propensity: Tensor | float, *, odds: float) -> Tensor:
    """The least E[xi Y]: the sharp lower bound on an action's mean outcome (Dorn and Guo, 2023).

    The adversary gives the most weight to the lowest share 1 / (1 + Gamma) of the outcomes. For
    the upper bound, negate `y` and the result.

    Args:
        y: [..., K], the possible outcomes.
        probs: [..., K], their probabilities among the rows that took the action.
        propensity: [...], e, the action's probability as the log shows it.
        odds: Gamma.

    Returns:
        [...] bounds.

    Raises:
        InputError: If the odds are below 1.
    """
    check_odds(odds)
    y, order = y.sort(-1)
    probs = probs.take_along_dim(order.expand_as(probs), -1)
    low = (1 / (1 + odds) - (probs.cumsum(-1) - probs)).clamp(min=0).minimum(probs)
    tilted = low * odds + (probs - low) / odds
    return propensity * (probs * y).sum(-1) + (1 - propensity) * (tilted * y).sum(-1)


def robust_value(
    mdp: MDP, behavior: Tensor, target: Tensor, *, odds: float, gamma: float, horizon: int
) -> tuple[Tensor, Tensor]:
    """Bounds on a value, by the robust Bellman operator (Bruns-Smith and Zhou, 2023).

        Q_t(s, a) = worst_mean of r + gamma V_{t+1}(s'),  V_t = sum_a pi_e Q_t

    They hold if the confounder is memoryless, and can fail if it persists. `mdp` and `behavior` are
    as the log shows them, and the state and the next must determine the reward.
    """
    check_gamma(gamma)
    check_positive(horizon=horizon)
    for policy in behavior, target:
        mdp.check_policy(policy)
    if mdp.reward_noise:
        raise InputError("a confounder could also act through reward_noise, so it must be zero")
    rewards = mdp.rewards if mdp.rewards.ndim == 3 else mdp.rewards[..., None]

    def lower(rewards: Tensor) -> Tensor:
        v = torch.zeros_like(mdp.start)
        for _ in range(horizon):
            q = worst_mean(rewards + gamma * v, mdp.transitions, behavior, odds=odds)
            v = (target * q).sum(-1).masked_fill(mdp.terminal, 0)
        return mdp.start @ v

    return lower(rewards), -lower(-rewards)
