"""Pessimistic tabular models. Each is an ordinary MDP, for the solvers of `orlbook.mdp`."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from orlbook._utils.errors import InputError, check_fraction, check_not_negative
from orlbook.mdp import MDP, expected_return
from orlbook.model_based.bounds import error_weight, transition_error


def count_error(counts: Tensor, *, confidence: float = 0.95) -> Tensor:
    """A bound on the TV error of transition frequencies, from the pairs' counts alone.

        u = min(1, sqrt((S log 2 + log(S A n (n + 1) / delta)) / (2 n))),  delta = 1 - confidence

    It holds at every pair at once with probability `confidence`: Hoeffding's inequality for each of
    the 2^S sets of next states (Weissman et al., 2003), and a union over the pairs. The factor
    n (n + 1) extends the union to every n, because in a log of episodes the counts are random too.

    Args:
        counts: [S, A], n, the number of logged transitions from each pair.
        confidence: The probability, in (0, 1), with which the bound must hold.

    Returns:
        [S, A], u, in float64. It is 1 at a pair that was never logged.

    Raises:
        InputError: `confidence` is not strictly between 0 and 1, or `counts` is not a table with
            two axes and no negative entry.
    """
    check_fraction(confidence=confidence)
    if counts.ndim != 2 or (counts < 0).any():
        raise InputError("counts must be an [S, A] table with no negative entry")
    n = counts.double().clamp(min=1)
    events = len(counts) * math.log(2) + (counts.numel() * n * (n + 1) / (1 - confidence)).log()
    return (events / (2 * n)).sqrt().clamp(max=1).masked_fill(counts == 0, 1)


def mopo_mdp(model: MDP, error: Tensor, *, weight: float | Tensor) -> MDP:
    """The model with the rewards r - lambda u (Yu et al., 2020).

    If u = `error` is at least TV(P-hat, P) at every pair, and lambda = `weight` is at least
    `error_weight`, then no policy's return here exceeds its true one.

    Args:
        model: The estimated process, to be made pessimistic.
        error: [S, A], u, the model's suspected error at each pair, such as `count_error`.
        weight: lambda, the reward lost for each unit of error, 0 or more.

    Returns:
        A new MDP with the same transitions, and penalized [S, A] expected rewards.

    Raises:
        InputError: `error` is not [S, A], or `weight` is negative.
    """
    _check_table("error", error, model)
    check_not_negative(weight=weight)
    return replace(model, rewards=model.mean_rewards - weight * error)


def morel_mdp(model: MDP, unknown: Tensor, *, halt_cost: float | None = None) -> MDP:
    """The model with one more state, HALT, numbered last (Kidambi et al., 2020).

    Each pair marked in `unknown`, [S, A], pays -kappa and leads to HALT, which pays -kappa at every
    step and is never left. kappa is `halt_cost`, by default r_max. A policy's row for HALT does not
    matter; drop it to run the policy in the true MDP.

    Args:
        model: The estimated process, to be made pessimistic.
        unknown: [S, A] booleans, true where the model is not to be trusted.
        halt_cost: kappa, a cost for each step. None uses r_max, the model's largest expected |r|.

    Returns:
        A new MDP with S + 1 states. HALT is not terminal, so values need a gamma below 1 or a
        horizon.

    Raises:
        InputError: `unknown` is not an [S, A] boolean mask.
    """
    _check_table("unknown", unknown, model)
    if unknown.dtype != torch.bool:
        raise InputError("unknown must be a boolean mask over the pairs")
    kappa = model.mean_rewards.abs().max() if halt_cost is None else halt_cost
    halts = pad(unknown, (0, 0, 0, 1), value=True)
    transitions = pad(model.transitions, (0, 1, 0, 0, 0, 1)).masked_fill(halts[..., None], 0)
    transitions[..., -1] = halts
    rewards = torch.where(halts, -kappa, pad(model.mean_rewards, (0, 0, 0, 1)))
    return MDP(transitions, rewards, pad(model.start, (0, 1)), pad(model.terminal, (0, 1)))


def morel_bounds(
    mdp: MDP, model: MDP, unknown: Tensor, policy: Tensor, *, gamma: float
) -> tuple[Tensor, Tensor]:
    """Limits on the policy's return J_p in `morel_mdp(model, unknown)`:

        J - b - 2 r_max E[gamma^T] / (1 - gamma)  <=  J_p  <=  J + b

    b = 2 gamma r_max delta / (1 - gamma)^2, where delta is the largest TV error of a known pair. T
    is the first step at which the policy takes an unknown pair in the true MDP.

    Args:
        mdp: The true process.
        model: The same MDP with transitions of its own.
        unknown: [S, A] booleans, true where the model is not to be trusted.
        policy: [S, A], the probability of each action in each state, with no row for HALT.
        gamma: The discount, in [0, 1).

    Returns:
        The lower and the upper limit, both scalars.

    Raises:
        InputError: `unknown` is not an [S, A] boolean mask, `model` differs from `mdp` in more than
            its transitions, `gamma` is outside [0, 1), or `policy` is not [S, A] probabilities.
    """
    # With no other reward, a cost of 1 at every step from T on is worth -E[gamma^T] / (1 - gamma).
    unpaid = replace(mdp, rewards=torch.zeros_like(mdp.mean_rewards))
    halting = morel_mdp(unpaid, unknown, halt_cost=1.0)
    delta = transition_error(mdp, model).masked_fill(unknown, 0).max()
    slack = error_weight(mdp, gamma=gamma) * delta / (1 - gamma)
    true = expected_return(mdp, policy, gamma=gamma)
    lost = expected_return(halting, torch.cat([policy, policy[:1]]), gamma=gamma)
    return true - slack + 2 * mdp.mean_rewards.abs().max() * lost, true + slack


def _check_table(name: str, table: Tensor, model: MDP) -> None:
    if table.shape != model.mean_rewards.shape:
        raise InputError(
            f"{name} must be [{model.n_states}, {model.n_actions}], got {list(table.shape)}"
        )
