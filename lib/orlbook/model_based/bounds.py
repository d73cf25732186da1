"""How far a tabular model's return can be from the true one.

`model` is an MDP with the rewards, start and terminal states of `mdp`, and transitions of its own.
J is the return in `mdp`, J-hat that in `model`, r_max the largest |r|, and gamma is below 1.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma_below_one
from orlbook.mdp import MDP, occupancy, state_marginals


@dataclass(frozen=True, eq=False)
class MBPOBound:
    """J >= J-hat - (compounding + direct).

    Attributes:
        model_error: eps_m = max_t E TV(P-hat, P), over the behavior policy's pairs at step t.
        policy_shift: eps_pi = max_s TV(pi, pi_b).
        compounding: 2 gamma r_max (eps_m + 2 eps_pi) / (1 - gamma)^2.
        direct: 4 r_max eps_pi / (1 - gamma).
    """

    model_error: Tensor
    policy_shift: Tensor
    compounding: Tensor
    direct: Tensor

    @property
    def total(self) -> Tensor:
        """The most by which the true return can fall short of the model's."""
        return self.compounding + self.direct


def transition_error(mdp: MDP, model: MDP) -> Tensor:
    """The true error oracle: how far each pair's next states in the model are from the real ones.

    Args:
        mdp: The true process.
        model: The same MDP with transitions of its own.

    Returns:
        [S, A], TV(P-hat(.|s, a), P(.|s, a)), in [0, 1]. Zero in terminal states.

    Raises:
        InputError: `model` differs from `mdp` in more than its transitions.
    """
    if not (
        model.transitions.shape == mdp.transitions.shape
        and torch.equal(model.terminal, mdp.terminal)
        and torch.allclose(model.start, mdp.start)
        and torch.allclose(model.mean_rewards, mdp.mean_rewards)
    ):
        raise InputError(
            "model must differ from mdp in its transitions alone. Make it with "
            "replace(mdp, transitions=..., rewards=mdp.mean_rewards)."
        )
    error = (model.transitions - mdp.transitions).abs().sum(-1) / 2
    return error.masked_fill(mdp.terminal[:, None], 0)


def error_weight(mdp: MDP, *, gamma: float) -> Tensor:
    """2 gamma r_max / (1 - gamma): the most that one unit of TV, at one step, can cost.

    Args:
        mdp: Supplies r_max, the largest |r(s, a)| among the expected rewards.
        gamma: The discount, in [0, 1).

    Returns:
        A scalar in the units of the rewards, fit to be the `weight` of `mopo_mdp`.

    Raises:
        InputError: `gamma` is outside [0, 1).
    """
    check_gamma_below_one(gamma)
    return 2 * gamma * mdp.mean_rewards.abs().max() / (1 - gamma)


def simulation_bound(mdp: MDP, model: MDP, policy: Tensor, *, gamma: float) -> Tensor:
    """|J-hat - J| <= 2 gamma r_max E_d TV(P-hat, P) / (1 - gamma)^2, d the true occupancy.

    Args:
        mdp: The true process.
        model: The same MDP with transitions of its own.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1).

    Returns:
        The right-hand side, a scalar in the units of the rewards.

    Raises:
        InputError: `model` differs from `mdp` in more than its transitions, `gamma` is outside
            [0, 1), or `policy` is not [S, A] probabilities.
    """
    weight, error = error_weight(mdp, gamma=gamma), transition_error(mdp, model)
    return weight / (1 - gamma) * occupancy(mdp, policy, gamma=gamma) @ (policy * error).sum(-1)


def mbpo_bound(
    mdp: MDP, model: MDP, target: Tensor, behavior: Tensor, *, gamma: float
) -> MBPOBound:
    """Theorem 4.1 of Janner et al. (2019), which needs the model's error on logged pairs only.

    The maximum over t stops where gamma^t falls below 1e-16, so later steps cannot matter.

    Args:
        mdp: The true process.
        model: The same MDP with transitions of its own.
        target: [S, A], pi, the policy to be valued.
        behavior: [S, A], pi_b, the policy that writes the log.
        gamma: The discount, in [0, 1).

    Returns:
        The bound's scalar terms. The target's true return is at least J-hat minus their `total`.

    Raises:
        InputError: `model` differs from `mdp` in more than its transitions, `gamma` is outside
            [0, 1), or `target` or `behavior` is not [S, A] probabilities.
    """
    weight, error = error_weight(mdp, gamma=gamma), transition_error(mdp, model)
    mdp.check_policy(target)
    horizon = math.ceil(math.log(1e-16) / math.log(gamma)) if gamma else 1
    eps_m = (state_marginals(mdp, behavior, horizon=horizon) @ (behavior * error).sum(-1)).max()
    eps_pi = (target - behavior)[~mdp.terminal].abs().sum(-1).max() / 2
    direct = 4 * mdp.mean_rewards.abs().max() * eps_pi / (1 - gamma)
    return MBPOBound(eps_m, eps_pi, weight * (eps_m + 2 * eps_pi) / (1 - gamma), direct)
