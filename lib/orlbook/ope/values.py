"""A critic's values on the rows of a log: all that the direct and doubly robust methods need."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.logs import Log, transitions
from orlbook.policies import Policy, TabularPolicy
from orlbook.policies.alignment import as_policy


@dataclass(frozen=True, eq=False)
class Values:
    """Q-hat and V-hat = sum_a pi_e Q-hat, on each row.

    Attributes:
        log: The rows.
        q: [R], at the logged state and action.
        v: [R], at the logged state.
        beyond: [N], V-hat after each episode's last row, for an infinite horizon only: zero after
            a termination, and NaN where the log does not show the next state.
    """

    log: Log
    q: Tensor
    v: Tensor
    _: KW_ONLY
    beyond: Tensor | None = None

    def residuals(self, gamma: float) -> Tensor:
        """The critic's Bellman errors.

        Args:
            gamma: The discount.

        Returns:
            [R], r_t + gamma V-hat(s_{t+1}) - Q-hat(s_t, a_t); zero where s_{t+1} is unknown.
        """
        return residuals_on(self, gamma, slice(0, None), slice(0, None))


def residuals_on(values: Values, gamma: float, rows: slice, episodes: slice) -> Tensor:
    """`Values.residuals`, on the `rows` of those episodes."""
    log, beyond = values.log, values.beyond
    ahead, last = values.v[rows].roll(-1), log.last[episodes] - rows.start
    ahead[last] = 0 if beyond is None else beyond[episodes]
    torch.add(log.reward[rows], ahead, alpha=gamma, out=ahead).sub_(values.q[rows])
    if beyond is not None:
        ahead[last[beyond[episodes].isnan()]] = 0
    return ahead


def table_values(
    log: Log, target: Policy | Tensor, q: Tensor, *, horizon: str = "episode"
) -> Values:
    """A fixed table as a critic. It must not be fitted on this log.

    Args:
        log: Numbered like the target.
        target: A policy or an [S, A] table.
        q: [S, A], or [H, S, A] by step.
        horizon: `episode` or `infinite`, as in `logs.transitions`.

    Returns:
        Its values on each row.

    Raises:
        InputError: If the log is not tabular, or q has another shape or is not finite.
    """
    probs = target_table(log, target)
    if q.shape[-2:] != probs.shape or q.ndim > 3:
        raise InputError(f"q must be {list(probs.shape)}, or one per step; got {list(q.shape)}")
    if q.ndim == 3 and (len(q) < log.max_length or horizon == "infinite"):
        raise InputError(f"q covers {len(q)} steps, and the episodes go on for longer")
    if not q.isfinite().all():
        raise InputError("q must be finite")
    q = q.to(probs)
    v, (state, next_state) = (probs * q).sum(-1), log.states()
    row = state if q.ndim == 2 else torch.add(state, log.t, alpha=q.shape[1])
    beyond = value_beyond(log, v[next_state[log.last]]) if horizon == "infinite" else None
    logged, entries = q.new_empty(log.n_steps), q.flatten()
    for rows in (block.rows for block in log.layout.blocks(logged)):
        places = torch.add(log.action[rows], row[rows], alpha=q.shape[-1])
        torch.index_select(entries, 0, places, out=logged[rows])
    return Values(log, logged, v.flatten().index_select(0, row), beyond=beyond)


def value_beyond(log: Log, next_v: Tensor) -> Tensor:
    """`Values.beyond`, from V-hat at the `next_state` of each episode's last row."""
    next_v = next_v.masked_fill(~log.has_next[log.last], torch.nan)
    return next_v.masked_fill(transitions(log, "infinite").stops[log.last], 0)


def target_table(log: Log, target: Policy | Tensor) -> Tensor:
    """The target as an [S, A] tensor that the log's states and actions can index."""
    policy = as_policy(target, log)
    if not (log.is_tabular and isinstance(policy, TabularPolicy)):
        raise InputError("this method needs discrete states and actions, and a table as the target")
    n_states, n_actions = policy.table.shape
    state, next_state = log.states()
    for codes, size in (state, n_states), (next_state, n_states), (log.action, n_actions):
        low, high = codes.aminmax()
        if low < 0 or high >= size:
            raise InputError(
                f"the target is [{n_states}, {n_actions}], too small for {log.source}. "
                "`policies.align` numbers a log and a policy alike."
            )
    return policy.table.to(log.reward)
