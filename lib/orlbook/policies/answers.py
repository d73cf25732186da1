"""A user's function is called once, on all of a log's rows. Its answers are then looked up.

So a rule such as `x.spend > x.spend.quantile(0.8)` is one policy, however estimators divide the
rows. A state that is in no row, such as a simulated one, is put to the function beside logged rows,
whose answers show whether the company has changed the rule.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.segments import take
from orlbook.logs.frames import as_frame
from orlbook.logs.log import Log
from orlbook.policies.observations import Cells, in_row_order

# From states, and their cells in the user's table, to whatever the user's code returns.
Rule: TypeAlias = Callable[[Tensor, Cells], Any]
_COMPANY, _MOST_CHANGED = 20_000, 0.02


class Answers:
    """For `rule`, whose output `read` turns into [n] action numbers or [n, k] floats.

    With `by_row`, as for a fitted model, the answer in one row is known not to depend on others.
    """

    def __init__(
        self, log: Log, rule: Rule, read: Callable[[Any], Tensor], source: str, *, by_row: bool
    ) -> None:
        self._log, self._rule, self._read, self._source = log, rule, read, source
        self._by_row, self._has_next_states = by_row, False
        state = log.states()[0]
        # The rule sees the rows in the order of the user's table. `places` leads back to the log's.
        rows: Any = slice(None)
        places = np.arange(len(state))
        if log.table is not None and (np.diff(log.table.positions) < 0).any():
            rows = log.table.positions.argsort()
            places = rows.argsort()
        values = self._call(state[rows], lambda: log.state_frame().iloc[rows])
        keys = pd.Index(_keys(state[rows]))
        if log.discrete_states or not keys.is_unique:  # Equal states share the first one's answer.
            codes, keys = keys.factorize()
            first = np.maximum.accumulate(codes).searchsorted(np.arange(len(keys)))
            if not by_row:
                self._check_alike(values, take(values[first], torch.as_tensor(codes)))
            values, places = values[first], codes[places]
        self._index, self._values, self._places = keys, values, torch.as_tensor(places)

    def __call__(self, state: Tensor) -> Tensor:
        if (rows := _slice_of(self._log.states()[0], state)) is not None:
            return take(self._values, self._places[rows]).to(state.device)
        places = torch.as_tensor(self._index.get_indexer(pd.Index(_keys(state))))
        if (new := places < 0).any() and not self._has_next_states:
            self._add_next_states()
            return self(state)
        values = self._values[places]
        if new.any():
            values[new] = self._beside_logged_rows(state[new.to(state.device)])
        return values.to(state.device)

    def ask(self, state: Tensor) -> Tensor:
        """A call of its own, on just these states."""
        return self._call(state, lambda: self._log.state_frame(state))

    def _call(self, state: Tensor, cells: Cells) -> Tensor:
        @cache
        def shown() -> pd.DataFrame:
            frame = cells()
            return frame if frame.index.is_unique else frame.reset_index(drop=True)

        output = self._rule(state, lambda: shown().copy(deep=False))
        if isinstance(output, pd.Series | pd.DataFrame) and shown.cache_info().currsize:
            output = in_row_order(output, shown().index, f"what {self._source} returned")
        frame = as_frame(output)
        output = output if frame is None else frame
        output = output.detach().cpu().numpy() if isinstance(output, Tensor) else output
        if not isinstance(output, np.ndarray | pd.DataFrame):
            output = np.asarray(output, object if isinstance(output, list | tuple) else None)
        if output.shape[:1] != (len(state),):
            raise InputError(
                f"{self._source} must return one row per state: it was given {len(state)} and "
                f"returned the shape {list(output.shape)}"
            )
        return self._read(output)

    def _check_alike(self, values: Tensor, firsts: Tensor) -> None:
        if not values.equal(firsts) and (count := int(_differ(values, firsts, 1e-4).sum())):
            raise InputError(
                f"{self._source} treats {count:,} rows otherwise than earlier rows with the same "
                "state. Add what it goes by to the state, break no ties by position, and return "
                "probabilities in place of random draws."
            )

    def _add_next_states(self) -> None:
        """Nothing is decided after an episode's end, so there any answer will do."""
        log, self._has_next_states = self._log, True
        keys = pd.Index(_keys(following := log.states()[1]))
        ends = torch.zeros_like(log.terminated).index_put_((log.last,), log.terminated[log.last])
        goes_on, new = (log.has_next & ~ends).cpu().numpy(), self._index.get_indexer(keys) < 0
        asked, idle = np.flatnonzero(new & goes_on), np.flatnonzero(new & ~goes_on)
        parts = [self._values, self._values[np.zeros_like(idle)]]
        if len(asked):
            parts.insert(1, self._beside_logged_rows(following[asked]))
        index = self._index.append([keys[asked], keys[idle]])
        self._index, self._values = index.unique(), torch.cat(parts)[~index.duplicated()]

    def _beside_logged_rows(self, state: Tensor) -> Tensor:
        if self._by_row:
            return self.ask(state)
        logged = self._log.states()[0]
        if len(logged) > _COMPANY:
            logged = logged[np.random.default_rng(0).choice(len(logged), _COMPANY, replace=False)]
        again, new = self.ask(torch.cat([logged, state.to(logged)])).tensor_split([len(logged)])
        if (changed := _differ(self(logged).cpu(), again, 0.05).double().mean()) > _MOST_CHANGED:
            raise InputError(
                f"{self._source} is needed in states that no row of {self._log.source} has, and "
                f"beside those it changes its answer in {changed:.0%} of the logged rows. It "
                "depends on its batch, or on chance: write any quantile or mean as a number, and "
                "return probabilities in place of random draws."
            )
        return new


def _differ(old: Tensor, new: Tensor, share: float) -> Tensor:
    """[n] flags. Floats may move by a `share` of their column's spread, and by rounding."""
    if not old.is_floating_point():
        return old != new
    return ((old - new).abs() > share * old.std(0, correction=0) + 1e-6 * old.abs()).any(-1)


def _slice_of(whole: Tensor, part: Tensor) -> slice | None:
    """The rows of `whole` that `part` is a view of, if any. They are known without a look-up."""
    alike = part.shape[1:] == whole.shape[1:] and part.stride() == whole.stride()
    if not (alike and part.device == whole.device and whole.stride(0)):
        return None
    start, rest = divmod(part.data_ptr() - whole.data_ptr(), whole.stride(0) * whole.itemsize)
    inside = rest == 0 and 0 <= start <= len(whole) - len(part)
    return slice(start, start + len(part)) if inside else None


def _keys(state: Tensor) -> np.ndarray:
    """[n] 64-bit hashes of whole states."""
    if not state.is_floating_point():
        return state.cpu().long().numpy()
    columns = pd.util.hash_array(np.arange(1, state.shape[1] + 1))
    keys = []
    for part in state.detach().cpu().split(1 + 2**15 // state.shape[1]):
        bits = (part.double() + 0.0).nan_to_num(torch.inf).numpy().view(np.uint64) ^ columns
        keys.append(pd.util.hash_array(bits.ravel()).reshape(bits.shape).sum(1))
    return np.concatenate(keys).view(np.int64)
