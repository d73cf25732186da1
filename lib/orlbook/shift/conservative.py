"""Tabular conservative Q-learning (Kumar et al., 2020, arXiv:2006.04779).

Each step minimizes alpha penalty + 1/2 E_{pi_b} (Q - backup)^2 in every state. The versions differ
in the penalty: E_mu Q (1), E_mu Q - E_{pi_b} Q (2), and log E_p exp Q - E_{pi_b} Q (3). For sampled
backups, pass the results of `empirical_mdp`.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma_below_one
from orlbook._utils.sampling import check_distributions
from orlbook.mdp import MDP, q_values

_TOLERANCE = 1e-11
_MAX_NEWTON_STEPS, _MAX_BACKUPS = 1000, 100_000


def conservative_values(
    mdp: MDP,
    target: Tensor,
    behavior: Tensor,
    *,
    alpha: float,
    gamma: float,
    version: int,
    push: Tensor | None = None,
) -> Tensor:
    """The fixed point of conservative evaluation of `target`.

        version 1:  Q = Q^pi - alpha (I - gamma P^pi)^-1 [mu / pi_b]
        version 2:  Q = Q^pi - alpha (I - gamma P^pi)^-1 [mu / pi_b - 1]
        version 3:  Q = B^pi Q - alpha (mu / pi_b - 1),  mu proportional to p exp Q

    With exact backups, version 1 is at most Q^pi at every pair. Version 2 with mu = pi is at most
    V^pi in every state, though not at every pair. Version 3 bounds the value of `target` only as
    far as `target` is near mu.

    Args:
        mdp: The process that supplies the backups: the true one, or a model from `empirical_mdp`.
        target: [S, A], pi, the policy to be valued.
        behavior: [S, A], pi_b, the policy that writes the log.
        alpha: The weight of the penalty, 0 or more, in the units of the rewards.
        gamma: The discount, in [0, 1]. Version 3 needs it below 1.
        version: Which penalty to use: 1, 2 or 3.
        push: [S, A], mu, the policy whose values are pushed down; by default `target`. In version 3
            it is the prior p, by default uniform.

    Returns:
        [S, A] action values, zero in terminal states. Elsewhere, an action that pi_b never takes
        gets -inf in version 3, and no penalty of its own in versions 1 and 2.

    Raises:
        InputError: `alpha`, `gamma` or `version` is out of range; a policy is not [S, A]
            probabilities; the target, or mu in versions 1 and 2, takes an action that pi_b never
            does; the prior misses every logged action of a state; or `gamma` is 1 and from some
            state the target never terminates.
        RuntimeError: Version 3 does not converge, as can happen with `gamma` very near 1.
    """
    _check_alpha(alpha)
    if version not in (1, 2, 3):
        raise InputError(f"version must be one of (1, 2, 3), got {version!r}")
    _check_support("target", target, behavior, mdp)
    if version == 3:
        return _iterate(
            mdp, behavior, lambda q: (target * q.nan_to_num(neginf=0)).sum(-1), alpha, gamma, push
        )
    push = target if push is None else push
    _check_support("push", push, behavior, mdp)
    penalty = torch.where(behavior > 0, push / behavior - (version - 1), 0)
    return q_values(replace(mdp, rewards=mdp.mean_rewards - alpha * penalty), target, gamma=gamma)


def conservative_q_learning(mdp: MDP, behavior: Tensor, *, alpha: float, gamma: float) -> Tensor:
    """The fixed point of CQL(H) with the max backup.

    Args:
        mdp: The process that supplies the backups: the true one, or a model from `empirical_mdp`.
        behavior: [S, A], pi_b, the policy that writes the log.
        alpha: The weight of the penalty, 0 or more, in the units of the rewards.
        gamma: The discount, in [0, 1).

    Returns:
        [S, A] action values, zero in terminal states. Elsewhere, unlogged actions get -inf, even at
        alpha = 0, so `greedy` never takes one.

    Raises:
        InputError: `behavior` is not [S, A] probabilities, `alpha` is negative or not finite, or
            `gamma` is outside [0, 1).
        RuntimeError: The iteration does not converge, as can happen with `gamma` very near 1.
    """
    mdp.check_policy(behavior)
    return _iterate(mdp, behavior, lambda q: q.amax(-1), alpha, gamma, None)


def conservative_step(
    values: Tensor, behavior: Tensor, *, alpha: float, prior: Tensor | None = None
) -> Tensor:
    """One step of version 3: the Q with Q = values - alpha (mu / pi_b - 1), mu ~ prior exp Q.

    The equation is implicit, and substituting into it diverges when alpha / pi_b is large, so it is
    solved by Newton's method with a line search. Nothing holds up an action that pi_b never takes:
    it gets -inf.

    Args:
        values: [..., A] backups, r + gamma E V(s').
        behavior: [..., A], pi_b, the policy that writes the log.
        alpha: The weight of the penalty, 0 or more, in the units of the rewards.
        prior: [..., A]. None is uniform, which is CQL(H); the previous policy gives CQL(rho).

    Returns:
        [..., A], the penalized action values Q.

    Raises:
        InputError: `alpha` is negative or not finite, `behavior` or `prior` is not probabilities,
            or `prior` misses every logged action of a state.
        RuntimeError: Newton's method does not converge in 1000 steps.
    """
    _check_alpha(alpha)
    check_distributions("behavior", behavior)
    logged = behavior > 0
    if prior is not None:
        check_distributions("prior", prior)
    log_prior = (logged.to(values) if prior is None else logged * prior).log()
    if log_prior.amax(-1).isinf().any():
        raise InputError("prior must give some probability to a logged action in every state")
    values = values.masked_fill(~logged, 0)
    return _newton(values, behavior, alpha, log_prior).masked_fill(~logged, -torch.inf)


def _newton(values: Tensor, behavior: Tensor, alpha: float, log_prior: Tensor) -> Tensor:
    pull = torch.where(behavior > 0, alpha / behavior, 0)

    def residual(q: Tensor) -> Tensor:
        return q - values + pull * ((q + log_prior).softmax(-1) - behavior)

    def size(q: Tensor) -> Tensor:
        return (behavior * residual(q)).norm(dim=-1, keepdim=True)

    q = values
    for _ in range(_MAX_NEWTON_STEPS):
        # The Jacobian is diagonal minus rank one, so Sherman and Morrison's formula inverts it.
        mu = (q + log_prior).softmax(-1)
        inverse = 1 / (1 + pull * mu)
        step = inverse * residual(q)
        step += (1 - inverse) * (mu * step).sum(-1, True) / (mu * inverse).sum(-1, True)
        rounding = 100 * torch.finfo(q.dtype).eps * (1 + alpha) * (1 + q.abs().max())
        if step.abs().max() <= rounding:
            return q - step
        before = size(q)
        while (too_far := (size(q - step) > before) & (step.abs().amax(-1, True) > 0.1)).any():
            step = torch.where(too_far, step / 2, step)
        q = q - step
    raise RuntimeError(f"the conservative step did not converge in {_MAX_NEWTON_STEPS} iterations")


def _iterate(
    mdp: MDP,
    behavior: Tensor,
    value_of: Callable[[Tensor], Tensor],
    alpha: float,
    gamma: float,
    prior: Tensor | None,
) -> Tensor:
    """The step is monotone and commutes with constants, so this contracts as the backup does."""
    check_gamma_below_one(gamma)
    # A model counted from a log is mostly zeros.
    v, moves = torch.zeros_like(mdp.start), mdp.transitions.flatten(0, 1).to_sparse()
    for _ in range(_MAX_BACKUPS):
        values = mdp.mean_rewards + gamma * (moves @ v).view_as(behavior)
        q = conservative_step(values, behavior, alpha=alpha, prior=prior)
        q = q.masked_fill(mdp.terminal[:, None], 0)
        v, previous = value_of(q), v
        if (v - previous).abs().max() <= _TOLERANCE * (1 + v.abs().max()):
            return q
    raise RuntimeError(f"conservative iteration did not converge in {_MAX_BACKUPS} backups")


def _check_alpha(alpha: float) -> None:
    if not 0 <= alpha < torch.inf:
        raise InputError(f"alpha must be finite and not negative, got {alpha}")


def _check_support(name: str, policy: Tensor, behavior: Tensor, mdp: MDP) -> None:
    mdp.check_policy(policy)
    mdp.check_policy(behavior)
    outside = (policy > 0) & (behavior == 0) & ~mdp.terminal[:, None]
    if outside.any():
        state, action = outside.nonzero()[0].tolist()
        raise InputError(
            f"{name} takes action {action} in state {state}, where behavior never does. "
            "No data hold that value up, so the objective has no minimum."
        )
