"""Where a policy spends its time."""

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma, check_positive
from orlbook.mdp.mdp import MDP
from orlbook.mdp.solvers import flow_matrix


def state_marginals(mdp: MDP, policy: Tensor, *, horizon: int) -> Tensor:
    """The distribution d_t of the state at each step. Ended episodes stay put.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        horizon: H, the number of steps.

    Returns:
        [H, S], d_0, ..., d_{H-1}. The first row is `mdp.start`.

    Raises:
        InputError: `horizon` is not positive, or `policy` is not [S, A] probabilities.
    """
    check_positive(horizon=horizon)
    moves, marginals = mdp.state_transitions(policy), [mdp.start]
    for _ in range(horizon - 1):
        marginals.append(marginals[-1] @ moves)
    return torch.stack(marginals)


def occupancy(mdp: MDP, policy: Tensor, *, gamma: float, horizon: int | None = None) -> Tensor:
    """The discounted share of time in each state: d = sum_t gamma^t d_t / sum_t gamma^t.

    Without a horizon this is (1 - gamma) (I - gamma P_pi^T)^-1 d_0, and J = E_d[r] / (1 - gamma).

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1]. A discount of 1 needs a horizon.
        horizon: The number of steps in the sums. None sets no limit.

    Returns:
        [S], d. It sums to one, terminal states included.

    Raises:
        InputError: `gamma` is outside [0, 1] or is 1 with no horizon, `horizon` is not positive, or
            `policy` is not [S, A] probabilities.
    """
    check_gamma(gamma)
    if horizon is not None:
        total = _discounted_sum(state_marginals(mdp, policy, horizon=horizon), gamma)
        return total / total.sum()
    if gamma == 1:
        raise InputError("an occupancy needs gamma < 1 or a horizon; `visits` needs neither")
    flow = torch.ones_like(mdp.start).diag() - gamma * mdp.state_transitions(policy)
    return (1 - gamma) * torch.linalg.solve(flow.T, mdp.start)


def visits(mdp: MDP, policy: Tensor, *, gamma: float = 1.0, horizon: int | None = None) -> Tensor:
    """The expected discounted number of decisions made in each state in one episode.

    With gamma = 1 the sum is the expected length of an episode.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1]. The default counts every decision in full.
        horizon: The most steps in an episode. None sets no limit.

    Returns:
        [S], zero in terminal states.

    Raises:
        InputError: `policy` is not [S, A] probabilities, or `horizon` is not positive. With no
            horizon, also if `gamma` is outside [0, 1], or is 1 and from some state the policy never
            terminates.
    """
    if horizon is None:
        return torch.linalg.solve(flow_matrix(mdp, policy, gamma).T, mdp.start)
    check_gamma(gamma)
    marginals = state_marginals(mdp, policy, horizon=horizon)
    return _discounted_sum(marginals, gamma).masked_fill(mdp.terminal, 0)


def stationary_distribution(mdp: MDP, policy: Tensor) -> Tensor:
    """The distribution of states that a step leaves unchanged. The chain must have exactly one.

    Args:
        mdp: The process that the policy acts in. Terminal states absorb; episodes do not restart.
        policy: [S, A], the probability of each action in each state.

    Returns:
        [S], the distribution with nu = P_pi^T nu.

    Raises:
        InputError: `policy` is not [S, A] probabilities, or the chain has more than one stationary
            distribution, as it does with two terminal states.
    """
    # Adding 1 to every entry folds the condition sum(nu) = 1 into a square system.
    ones = torch.ones_like(mdp.start)
    system = ones.diag() - mdp.state_transitions(policy).T + 1
    if torch.linalg.matrix_rank(system) < mdp.n_states:
        raise InputError("this policy has more than one stationary distribution")
    return torch.linalg.solve(system, ones)


def _discounted_sum(marginals: Tensor, gamma: float) -> Tensor:
    t = torch.arange(len(marginals), dtype=marginals.dtype, device=marginals.device)
    return gamma**t @ marginals
