"""Trainable functions of a log's rows: a table for discrete states, or a network for any."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from orlbook._utils.segments import take
from orlbook.fitting import MLP, Encoder
from orlbook.fitting.choices import check_dense
from orlbook.fitting.encoder import action_places, state_encoder
from orlbook.fitting.networks import in_chunks, one_hot
from orlbook.logs import Log
from orlbook.policies import ContinuousPolicy, DiscretePolicy, Policy, TabularPolicy

_ACTION_SAMPLES = 4


class Rows:
    """A log's states, and what the target would do in them. Side 0 is `state`, 1 `next_state`.

    Over continuous actions the target's expectation is a mean of four samples a row. Discrete ones
    are numbered as `action_places` says, so that no fit depends on their spelling.
    """

    def __init__(self, log: Log, target: Policy, rng: np.random.Generator) -> None:
        self.log, self.states, self.encoder = log, log.states(), state_encoder(log)
        self._packed = [self.encoder.pack(x) for x in self.states]
        self._table = None
        if isinstance(target, DiscretePolicy):
            self.n_actions = target.probs(self.states[0][:1]).shape[1]
            places = action_places(log, self.n_actions)
            self.action, self._order = places[log.action], places.argsort()
            if isinstance(target, TabularPolicy):
                self._table = target.table.to(log.device, torch.float32)[:, self._order]
            else:
                check_dense(log, self.n_actions)
                self._choices = [
                    in_chunks(lambda x: target.probs(x).float()[:, self._order], side, dim=0)
                    for side in self.states
                ]
        elif isinstance(target, ContinuousPolicy):
            encoder, self.n_actions = Encoder.fit(log.action_space, log.action), 0

            def draws(state: Tensor) -> Tensor:
                count = _ACTION_SAMPLES if target.has_density else 1
                actions = torch.stack([target.sample(state, rng) for _ in range(count)], 1)
                return encoder(actions.to(log.device, torch.float64))

            self.action, self._scaler = encoder(log.action), encoder
            self._choices = [in_chunks(draws, x, dim=0) for x in self.states]

    def inputs(self, rows: Tensor, side: int) -> Tensor:
        return self.encoder.expand(take(self._packed[side], rows))

    def choices(self, rows: Tensor, side: int) -> Tensor:
        """[..., A] probabilities, or [..., samples, d] scaled actions."""
        if self._table is not None:
            return take(self._table, take(self.states[side], rows))
        return take(self._choices[side], rows)

    def logged_actions(self, rows: Tensor) -> Tensor:
        """[n, k], as the inputs of a model."""
        return one_hot(self.action[rows], self.n_actions) if self.n_actions else self.action[rows]

    def actions_of(self, inputs: Tensor) -> Tensor:
        """Those inputs back as the log holds its actions."""
        if self.n_actions:
            return self._order[inputs.argmax(-1)]
        unscaled = inputs * self._scaler.scale + self._scaler.center
        return unscaled[:, self._scaler.numbers.argsort()]

    def options(self, rows: Tensor, side: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each thing that the target may do, as [n, k] inputs of a model, and its [n] chances."""
        choices = self.choices(rows, side)
        for i, choice in enumerate(choices.unbind(1)):
            if self.n_actions:
                yield one_hot(torch.full_like(rows, i), self.n_actions), choice
            else:
                yield choice, choice.new_full(rows.shape, 1 / choices.shape[1])


class RowFunction(nn.Module):
    """`members` copies of f(s, a), or of f(s). Rows are [members, n], or [n] for all members.

    Args:
        hidden_sizes: None for a table, which starts at zero.
        n_extra: The number of further inputs that each call passes, such as the time.
        layer_norm: As for `MLP`.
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
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self._takes_actions = of_actions and not data.n_actions
        n_out = (of_actions and data.n_actions) or 1
        self.network: MLP | None = None
        if hidden_sizes is None:
            n_states = max(int(x.max()) for x in data.states) + 1
            self.table = nn.Parameter(torch.zeros(members, n_states, n_out))
        else:
            n_in = data.encoder.size + n_extra + (self._takes_actions and data.action.shape[1])
            sizes = n_in, *hidden_sizes, n_out
            self.network = MLP(sizes, rng, members=members, last_scale=0.1, layer_norm=layer_norm)
        self.to(data.log.device)

    def at_state(self, data: Rows, rows: Tensor, side: int) -> Tensor:
        """f(s), for a function of states alone."""
        return self._outputs(data, rows, side)[..., 0]

    def logged(self, data: Rows, rows: Tensor, *extra: Tensor) -> Tensor:
        """f(s, a) at the logged action."""
        action = take(data.action, rows)
        if self._takes_actions:
            return self._outputs(data, rows, 0, *extra, action)[..., 0]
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
        if self.network is not None:
            return self.network(torch.cat([data.inputs(rows, side), *extra], -1))
        state = take(data.states[side], rows)
        index = state[..., None].expand(len(self.table), -1, self.table.shape[-1])
        return self.table.gather(1, index)
