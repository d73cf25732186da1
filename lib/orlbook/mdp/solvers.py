"""Exact evaluation and planning. A horizon H means the steps t = 0, ..., H - 1."""

from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma, check_positive
from orlbook.mdp.mdp import MDP

_SETTLED = 1e-12
_MAX_BACKUPS, _MAX_EVALUATIONS = 100_000, 1000


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimal policy, and how the solver got there.

    Attributes:
        q: [S, A] optimal action values.
        policy: [S, A], optimal.
        history: [iterations, S], the state values after each iteration.
    """

    q: Tensor
    policy: Tensor
    history: Tensor

    @property
    def v(self) -> Tensor:
        """[S], the optimal state values max_a Q(s, a)."""
        return self.q.amax(-1)


def backup(mdp: MDP, v: Tensor, *, gamma: float) -> Tensor:
    """One step of look-ahead: Q(s, a) = r(s, a) + gamma sum_s' P(s'|s, a) V(s').

    Args:
        mdp: The process that supplies r and P.
        v: [S], the values of the next states. Those of terminal states count as zero.
        gamma: The discount, in [0, 1].

    Returns:
        [S, A] action values, zero in terminal states.
    """
    q = mdp.mean_rewards + gamma * (mdp.transitions @ v.masked_fill(mdp.terminal, 0))
    return q.masked_fill(mdp.terminal[:, None], 0)


def greedy(q: Tensor) -> Tensor:
    """The policy that takes the best action, and the first of any that tie.

    Args:
        q: [..., A] action values.

    Returns:
        [..., A] probabilities, each 0 or 1.
    """
    return torch.zeros_like(q).scatter(-1, q.argmax(-1, keepdim=True), 1.0)


def epsilon_greedy(q: Tensor, epsilon: float) -> Tensor:
    """With probability `epsilon` any action; otherwise a best one, ties shared equally."""
    best = (q == q.amax(-1, keepdim=True)).to(q)
    return epsilon / q.shape[-1] + (1 - epsilon) * best / best.sum(-1, keepdim=True)


def flow_matrix(mdp: MDP, policy: Tensor, gamma: float) -> Tensor:
    """I - gamma P_pi, with the rows and columns of terminal states cut out of P_pi."""
    check_gamma(gamma)
    moves = mdp.state_transitions(policy)
    if gamma == 1:
        check_termination(moves, mdp.terminal)
    identity = torch.eye(mdp.n_states, dtype=moves.dtype, device=moves.device)
    return identity - gamma * moves.masked_fill(mdp.terminal, 0)


def check_termination(moves: Tensor, terminal: Tensor) -> None:
    ends = terminal
    while not torch.equal(wider := ends | (moves[:, ends].sum(-1) > 0), ends):
        ends = wider
    if not ends.all():
        raise InputError(
            f"from state {int((~ends).nonzero()[0])} this policy never terminates. "
            "Give a horizon or, for a value, a gamma below 1."
        )


def state_values(mdp: MDP, policy: Tensor, *, gamma: float) -> Tensor:
    """The exact values of a policy, V = (I - gamma P_pi)^-1 r_pi, with no limit on the steps.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1].

    Returns:
        [S], the expected discounted return from each state; zero in terminal states.

    Raises:
        InputError: `policy` is not [S, A] probabilities, or `gamma` is outside [0, 1], or is 1 and
            from some state the policy never terminates.
    """
    flow = flow_matrix(mdp, policy, gamma)
    return torch.linalg.solve(flow, (policy * mdp.mean_rewards).sum(-1))


def q_values(mdp: MDP, policy: Tensor, *, gamma: float, horizon: int | None = None) -> Tensor:
    """The exact value of taking each action once and following `policy` from then on.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1].
        horizon: The most steps in an episode. None sets no limit.

    Returns:
        [S, A], or with a horizon [H, S, A] indexed by the step t, when H - t steps remain.

    Raises:
        InputError: `policy` is not [S, A] probabilities, `gamma` is outside [0, 1], or `horizon` is
            not positive; or `gamma` is 1, there is no horizon, and from some state the policy never
            terminates.
    """
    if horizon is None:
        return backup(mdp, state_values(mdp, policy, gamma=gamma), gamma=gamma)
    mdp.check_policy(policy)
    return _backward(mdp, policy, gamma, horizon)


def backward_induction(mdp: MDP, *, gamma: float, horizon: int) -> Tensor:
    """Solve an H-step episode exactly, from its last step back to its first.

    Args:
        mdp: The process to solve.
        gamma: The discount, in [0, 1].
        horizon: H, the most steps in an episode.

    Returns:
        [H, S, A], the optimal action values at each step t. `greedy` makes them a policy.

    Raises:
        InputError: `gamma` is outside [0, 1], or `horizon` is not positive.
    """
    return _backward(mdp, None, gamma, horizon)


def _backward(mdp: MDP, policy: Tensor | None, gamma: float, horizon: int) -> Tensor:
    check_gamma(gamma)
    check_positive(horizon=horizon)
    v, tables = torch.zeros_like(mdp.start), []
    for _ in range(horizon):
        q = backup(mdp, v, gamma=gamma)
        v = q.amax(-1) if policy is None else (policy * q).sum(-1)
        tables.append(q)
    return torch.stack(tables[::-1])


def expected_return(
    mdp: MDP, policy: Tensor, *, gamma: float, horizon: int | None = None
) -> Tensor:
    """J = E[sum_t gamma^t r_t] from the start distribution, not scaled by 1 - gamma.

    Args:
        mdp: The process that the policy acts in.
        policy: [S, A], the probability of each action in each state.
        gamma: The discount, in [0, 1].
        horizon: The most steps in an episode. None sets no limit.

    Returns:
        J, an exact scalar in the units of the rewards.

    Raises:
        InputError: `policy` is not [S, A] probabilities, `gamma` is outside [0, 1], or `horizon` is
            not positive; or `gamma` is 1, there is no horizon, and from some state the policy never
            terminates.
    """
    q = q_values(mdp, policy, gamma=gamma, horizon=horizon)
    return mdp.start @ (policy * (q if horizon is None else q[0])).sum(-1)


def value_iteration(mdp: MDP, *, gamma: float) -> Solution:
    """Repeat V <- max_a [r + gamma P V] from zero until no value moves by more than 1e-12.

    With gamma = 1 and rewards of zero, a greedy policy may tie with one that never terminates;
    `policy_iteration` always returns one that does.

    Args:
        mdp: The process to solve.
        gamma: The discount, in [0, 1].

    Returns:
        The optimal action values, their greedy policy, and the state values after each backup.

    Raises:
        InputError: `gamma` is outside [0, 1].
        RuntimeError: The values still move after 100,000 backups, as they can at gamma = 1.
    """
    check_gamma(gamma)
    v, history = torch.zeros_like(mdp.start), []
    for _ in range(_MAX_BACKUPS):
        q = backup(mdp, v, gamma=gamma)
        v, previous = q.amax(-1), v
        history.append(v)
        if (v - previous).abs().max() <= _SETTLED:
            return Solution(q, greedy(q), torch.stack(history))
    raise RuntimeError(f"value iteration did not converge in {_MAX_BACKUPS} iterations")


def policy_iteration(mdp: MDP, *, gamma: float) -> Solution:
    """Alternate exact evaluation and greedy improvement, from the uniform policy (Howard, 1960).

    A state changes its action only for a strict gain, so ties can neither make the iteration
    cycle nor trap an undiscounted episode in a loop.

    Args:
        mdp: The process to solve.
        gamma: The discount, in [0, 1].

    Returns:
        The optimal action values, an optimal policy, and the state values of each policy tried. The
        policy stays uniform in a state where no action was ever a strict gain.

    Raises:
        InputError: `gamma` is outside [0, 1], or is 1 and a policy on the way never terminates:
            some state has no way to an end, or a loop pays more than ending does.
        RuntimeError: The policy still improves after 1,000 evaluations.
    """
    policy, history = mdp.uniform_policy(), []
    for _ in range(_MAX_EVALUATIONS):
        v = state_values(mdp, policy, gamma=gamma)
        q = backup(mdp, v, gamma=gamma)
        history.append(v)
        rounding = 1e3 * torch.finfo(q.dtype).eps * q.abs().max()
        gains = q.amax(-1) > v + rounding
        if not gains.any():
            return Solution(q, policy, torch.stack(history))
        nearly_best = q >= q.amax(-1, keepdim=True) - rounding / 2
        policy = torch.where(gains[:, None], greedy(nearly_best.to(q)), policy)
    raise RuntimeError(f"policy iteration did not converge in {_MAX_EVALUATIONS} iterations")
