"""Divergences, and how far a change of policy can move the states visited and the return."""

from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook.mdp import MDP, expected_return, occupancy, q_values


@dataclass(frozen=True, eq=False)
class Bound:
    """A quantity computed exactly, beside the limit that a theorem puts on it.

    Attributes:
        actual: The quantity itself, a scalar.
        limit: The theorem's scalar: an upper limit from `tv_bound` and `kl_bound`, and a lower one
            from `trpo_bound`.
    """

    actual: Tensor
    limit: Tensor


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    """TV(p, q) = 1/2 sum |p - q|, the most by which they disagree on any event.

    Args:
        p: [..., K] probabilities of K outcomes.
        q: [..., K] probabilities of the same outcomes. Leading axes broadcast against those of `p`.

    Returns:
        [...], from 0 for equal distributions to 1 for ones that share no outcome.
    """
    return (p - q).abs().sum(-1) / 2


def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p || q) = sum p log(p / q). It is infinite where p has an outcome that q lacks.

    Args:
        p: [..., K] probabilities of K outcomes, over which the mean is taken. A zero adds nothing.
        q: [..., K] probabilities of the same outcomes. Leading axes broadcast against those of `p`.

    Returns:
        [...], in nats.
    """
    return (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1)


def tv_bound(mdp: MDP, target: Tensor, behavior: Tensor, *, gamma: float) -> Bound:
    """TV(d^pi, d^b) <= gamma / (1 - gamma) E_{s ~ d^b} TV(pi, pi_b) (Achiam et al., 2017).

    The expectation is over logged states, so a log can estimate the limit.

    Args:
        mdp: The process that both policies act in.
        target: [S, A], pi, the policy to be valued.
        behavior: [S, A], pi_b, the policy that writes the log.
        gamma: The discount, in [0, 1).

    Returns:
        The total variation between the two occupancies, and its upper limit, which can exceed 1.

    Raises:
        InputError: `gamma` is outside [0, 1), or `target` or `behavior` is not [S, A]
            probabilities.
    """
    visited, logged = (_occupancy(mdp, policy, gamma) for policy in (target, behavior))
    per_step = _mean(total_variation(target, behavior), logged, mdp)
    return Bound(total_variation(visited, logged), gamma / (1 - gamma) * per_step)


def kl_bound(mdp: MDP, target: Tensor, behavior: Tensor, *, gamma: float) -> Bound:
    """KL(d^pi || d^b) <= gamma / (1 - gamma) E_{s ~ d^pi} KL(pi || pi_b).

    It follows from the chain rule and convexity. The expectation is over the states of the target;
    over logged states the inequality is false.

    Args:
        mdp: The process that both policies act in.
        target: [S, A], pi, the policy to be valued.
        behavior: [S, A], pi_b, the policy that writes the log.
        gamma: The discount, in [0, 1).

    Returns:
        The divergence between the two occupancies, and its upper limit, in nats. Either can be
        infinite if the target takes an action that the behavior policy never does.

    Raises:
        InputError: `gamma` is outside [0, 1), or `target` or `behavior` is not [S, A]
            probabilities.
    """
    visited, logged = (_occupancy(mdp, policy, gamma) for policy in (target, behavior))
    per_step = _mean(kl_divergence(target, behavior), visited, mdp)
    limit = gamma / (1 - gamma) * per_step if gamma else torch.zeros_like(per_step)
    return Bound(kl_divergence(visited, logged), limit)


def trpo_bound(mdp: MDP, target: Tensor, behavior: Tensor, *, gamma: float) -> Bound:
    """A lower limit on the target's return (Schulman et al., 2015, Theorem 1).

        J(pi) >= J(pi_b) + E_{s ~ d^b, a ~ pi} A / (1 - gamma)
                 - 4 gamma max |A| (max_s TV(pi, pi_b))^2 / (1 - gamma)^2

    A is the advantage function of pi_b.

    Args:
        mdp: The process that both policies act in.
        target: [S, A], pi, the policy to be valued.
        behavior: [S, A], pi_b, the policy that writes the log.
        gamma: The discount, in [0, 1).

    Returns:
        The target's exact return J(pi), and its lower limit.

    Raises:
        InputError: `gamma` is outside [0, 1), `behavior` is not [S, A] probabilities, or the rows
            of `target` are not probabilities.
    """
    logged, q = _occupancy(mdp, behavior, gamma), q_values(mdp, behavior, gamma=gamma)
    advantage = q - (behavior * q).sum(-1, keepdim=True)
    gain = logged @ (target * advantage).sum(-1) / (1 - gamma)
    distance = total_variation(target, behavior)[~mdp.terminal].max()
    risk = 4 * gamma * advantage.abs().max() * distance**2 / (1 - gamma) ** 2
    before, after = (expected_return(mdp, policy, gamma=gamma) for policy in (behavior, target))
    return Bound(after, before + gain - risk)


def _occupancy(mdp: MDP, policy: Tensor, gamma: float) -> Tensor:
    """With exact zeros: rounding error in a state that is never reached would make KL infinite."""
    moves, reached = mdp.state_transitions(policy) > 0, mdp.start > 0
    while gamma and not torch.equal(wider := reached | moves[reached].any(0), reached):
        reached = wider
    return occupancy(mdp, policy, gamma=gamma).clamp(min=0) * reached


def _mean(values: Tensor, weights: Tensor, mdp: MDP) -> Tensor:
    """Over the states in which a decision is made."""
    counted = (weights > 0) & ~mdp.terminal
    return weights[counted] @ values[counted]
