"""Trainable functions of a log's rows: a table for discrete states, or a network for any."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from orlbook._segments import take
from orlbook.fitting import MLP, Scaler, in_chunks
from orlbook.logs import Log
from orlbook.policies import ContinuousPolicy, DiscretePolicy, Policy, TabularPolicy

_ACTION_SAMPLES = 4


class Rows:
    """A log's states, and what the target would do in them. Side 0 is `state`, 1 `next_state`.

    Over continuous actions the target's expectation is a mean of four samples a row.
    """

    def __init__(self, log: Log, target: Policy, rng: np.random.Generator) -> None:
        self.log, self.states = log, log.states()
        self.scaler = Scaler.fit(*self.states)
        self._table = None
        if isinstance(target, TabularPolicy):
            self._table = target.table.to(log.device, torch.float32)
            self.n_actions = self._table.shape[1]
        elif isinstance(target, DiscretePolicy):
            self._choices = [in_chunks(target.probs, x, dim=0).float() for x in self.states]
            self.n_actions = self._choices[0].shape[1]
        elif isinstance(target, ContinuousPolicy):
            self.action_scaler, self.n_actions = Scaler.fit(log.action), 0

            def draws(state: Tensor) -> Tensor:
                count = _ACTION_SAMPLES if target.has_density else 1
                actions = torch.stack([target.sample(state, rng) for _ in range(count)], 1)
                return self.action_scaler(actions.to(log.device, torch.float64))

            self._choices = [in_chunks(draws, x, dim=0) for x in self.states]

    def choices(self, rows: Tensor, side: int) -> Tensor:
        """[..., A] probabilities, or [..., samples, d] scaled actions."""
        if self._table is not None:
            return take(self._table, take(self.states[side], rows))
        return take(self._choices[side], rows)


class RowFunction(nn.Module):
    """`members` copies of f(s, a), or of f(s). Rows are [members, n], or [n] for all members.

    Args:
        hidden_sizes: None for a table, which starts at zero.
        n_extra: The number of further inputs that each call passes, such as the time.
    """

    def __init__(
        self,
        data: Rows,
        rng: np.random.Generator,
        *,
        members: int,
        hidden_sizes: Sequence[int] | None,
        of_actions: bool = True,
        n_extra: int = 0,
    ) -> None:
        super().__init__()
        self._takes_actions = of_actions and not data.n_actions
        n_out = (of_actions and data.n_actions) or 1
        self.network: MLP | None = None
        if hidden_sizes is None:
            self.table = nn.Parameter(torch.zeros(members, data.scaler.size, n_out))
        else:
            n_in = data.scaler.size + n_extra + (self._takes_actions and data.action_scaler.size)
            self.network = MLP((n_in, *hidden_sizes, n_out), rng, members=members, last_scale=0.1)
        self.to(data.log.device)

    def at_state(self, data: Rows, rows: Tensor, side: int) -> Tensor:
        """f(s), for a function of states alone."""
        return self._outputs(data, rows, side)[..., 0]

    def logged(self, data: Rows, rows: Tensor, *extra: Tensor) -> Tensor:
        """f(s, a) at the logged action."""
        action = take(data.log.action, rows)
        if self._takes_actions:
            return self._outputs(data, rows, 0, *extra, data.action_scaler(action))[..., 0]
        outputs = self._outputs(data, rows, 0, *extra)
        return outputs.gather(-1, action.expand(outputs.shape[:-1])[..., None])[..., 0]

    def expected(self, data: Rows, rows: Tensor, side: int, *extra: Tensor) -> Tensor:
        """The mean of f(s, a) over the target's actions."""
        choices = data.choices(rows, side)
        if not self._takes_actions:
            return (self._outputs(data, rows, side, *extra) * choices).sum(-1)
        outputs = [self._outputs(data, rows, side, *extra, a) for a in choices.unbind(-2)]
        return torch.cat(outputs, -1).mean(-1)

    def _outputs(self, data: Rows, rows: Tensor, side: int, *extra: Tensor) -> Tensor:
        state = take(data.states[side], rows)
        if self.network is not None:
            return self.network(torch.cat([data.scaler(state), *extra], -1))
        index = state[..., None].expand(len(self.table), -1, self.table.shape[-1])
        return self.table.gather(1, index)
