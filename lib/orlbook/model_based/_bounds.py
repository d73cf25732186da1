"""How far a tabular model's return can be from the true one.

`model` is an MDP with the rewards, start and terminal states of `mdp`, and transitions of its own.
J is the return in `mdp`, J-hat that in `model`, r_max the largest |r|, and gamma is below 1.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook.mdp import MDP, occupancy, state_marginals, state_values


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
        return self.compounding + self.direct


def transition_error(mdp: MDP, model: MDP) -> Tensor:
    """[S, A], TV(P-hat(.|s, a), P(.|s, a)): the true error oracle. Zero in terminal states."""
    check_comparable(mdp, model)
    error = (model.transitions - mdp.transitions).abs().sum(-1) / 2
    return error.masked_fill(mdp.terminal[:, None], 0)


def error_weight(mdp: MDP, *, gamma: float) -> Tensor:
    """2 gamma r_max / (1 - gamma): the most that one unit of TV, at one step, can cost."""
    check_discount(gamma)
    return 2 * gamma * mdp.mean_rewards.abs().max() / (1 - gamma)


def simulation_gap(mdp: MDP, model: MDP, policy: Tensor, *, gamma: float) -> Tensor:
    """[S, A], each pair's share of J-hat - J. Their sum is that difference, exactly.

    J-hat - J = gamma / (1 - gamma) E_{d-hat} [(P-hat - P) V], with d-hat the policy's occupancy in
    the model and V its true value (the simulation lemma; Kearns and Singh, 2002).
    """
    check_comparable(mdp, model)
    check_discount(gamma)
    surprise = (model.transitions - mdp.transitions) @ state_values(mdp, policy, gamma=gamma)
    visited = occupancy(model, policy, gamma=gamma).masked_fill(mdp.terminal, 0)
    return gamma / (1 - gamma) * visited[:, None] * policy * surprise


def simulation_bound(mdp: MDP, model: MDP, policy: Tensor, *, gamma: float) -> Tensor:
    """|J-hat - J| <= 2 gamma r_max E_d TV(P-hat, P) / (1 - gamma)^2, d the true occupancy."""
    weight, error = error_weight(mdp, gamma=gamma), transition_error(mdp, model)
    return weight / (1 - gamma) * occupancy(mdp, policy, gamma=gamma) @ (policy * error).sum(-1)


def mbpo_bound(
    mdp: MDP, model: MDP, target: Tensor, behavior: Tensor, *, gamma: float
) -> MBPOBound:
    """Theorem 4.1 of Janner et al. (2019), which needs the model's error on logged pairs only.

    The maximum over t stops where gamma^t falls below 1e-16, so later steps cannot matter.
    """
    weight, error = error_weight(mdp, gamma=gamma), transition_error(mdp, model)
    mdp._check_policy(target)
    horizon = math.ceil(math.log(1e-16) / math.log(gamma)) if gamma else 1
    eps_m = (state_marginals(mdp, behavior, horizon=horizon) @ (behavior * error).sum(-1)).max()
    eps_pi = (target - behavior)[~mdp.terminal].abs().sum(-1).max() / 2
    direct = 4 * mdp.mean_rewards.abs().max() * eps_pi / (1 - gamma)
    return MBPOBound(eps_m, eps_pi, weight * (eps_m + 2 * eps_pi) / (1 - gamma), direct)


def check_discount(gamma: float) -> None:
    if not 0 <= gamma < 1:
        raise InputError(f"gamma must lie in [0, 1), got {gamma}")


def check_comparable(mdp: MDP, model: MDP) -> None:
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
