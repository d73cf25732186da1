"""A log as scaled transitions that stay on the device."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from orlbook._utils.errors import InputError
from orlbook._utils.segments import take
from orlbook.fitting import supplied
from orlbook.fitting.noise import Noise
from orlbook.learners.divergence import value_range
from orlbook.learners.trained.units import Units
from orlbook.logs import Log, transitions
from orlbook.logs.conform import conform
from orlbook.logs.endings import next_masks
from orlbook.logs.labels import positions
from orlbook.logs.masks import permitted

_FINGERPRINTED = (
    "offsets",
    "state",
    "action",
    "reward",
    "next_state",
    "terminated",
    "truncated",
    "allowed",
    "next_allowed",
)


@dataclass(frozen=True, eq=False)
class Batch:
    """B transitions for each of M seeds, in network units.

    Attributes:
        state: [M, B, d] encoded states. With masks, the last A entries flag the allowed actions.
        action: [M, B] numbers from 0, or [M, B, k] continuous actions within [-1, 1].
        reward: [M, B], shifted and scaled so that values have about unit spread.
        next_state: [M, B, d].
        discount: [M, B], gamma, or zero where nothing follows.
        rows: [M, B], where each transition lies in its replay.
        next_action: [M, B, k], the logged one, or NaN after an episode's last row. It is None
            unless the learner `looks_ahead`.
    """

    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    discount: Tensor
    rows: Tensor
    next_action: Tensor | None = None

    def backup(self, next_value: Tensor) -> Tensor:
        """The target of a Bellman backup.

        Args:
            next_value: [M, B], V(s').

        Returns:
            [M, B], r + gamma (1 - terminated) V(s').
        """
        return torch.addcmul(self.reward, self.discount, next_value)


class Replay:
    """The transitions that a learner draws from.

    Critics learn (Q - offset) / scale. The offset is the constant that solves the log's Bellman
    equation on average, mean(r) / (1 - mean(discount)), and the scale is the spread of what that
    constant leaves unexplained. Rewards become (r - offset (1 - discount)) / scale, which ranks
    policies exactly as r does, with or without termination.

    The rows are the usable ones of the log's `stationary` transitions, or all of them if the
    learner never `bootstraps`. Each is one row of one float32 table, since drawing it takes a fetch
    from memory for each place in which it lies.
    """

    def __init__(
        self,
        log: Log,
        units: Units,
        *,
        gamma: float,
        members: int,
        bootstraps: bool = True,
        looks_ahead: bool = False,
    ) -> None:
        self.units, self._gamma, self._bootstraps = units, gamma, bootstraps
        self._looks_ahead = looks_ahead
        self.assumptions: tuple[str, ...] = ()
        self._logs, (columns, self._last) = [log], self._transitions(log)
        reward, discount = columns["reward"], columns["discount"].double()
        leak = float(1 - discount.mean())
        self.offset = float(reward.mean()) / leak if leak else 0.0
        spread = float((reward - self.offset * (1 - discount)).std(correction=0))
        self.scale = spread if spread > 1e-9 * abs(self.offset) else 1.0
        self.mean_horizon = 1 / leak if leak else float(log.max_length)
        self._extremes: tuple[tuple[float, ...], ...] = ((), ())
        self._widen(columns)
        self._table, self.layout, start = self._joined(columns), {}, 0
        for name, x in columns.items():
            place = start if x.ndim == 1 else slice(start, start + x.shape[1])
            self.layout[name], start = (place, x.dtype), start + x[0].numel()
        self._length = self._filled = self._n_logged = len(reward)
        self._rows = torch.arange(len(reward), device=log.device).expand(members, -1)

    def __len__(self) -> int:
        return self._length

    @property
    def log(self) -> Log:
        """The one that the run began with."""
        return self._logs[0]

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and the greatest value that its rewards could add up to, in the log's units."""
        return value_range(*self._extremes, gamma=self._gamma, longest=self.log.max_length)

    def to(self, device: torch.device) -> "Replay":
        self._table, self._last = self._table.to(device), self._last.to(device)
        self._rows, self.units = self._rows.to(device), self.units.to(device)
        return self

    def sample(self, size: int, noise: Noise, *, among: Tensor | None = None) -> Batch:
        """Uniform draws with replacement, independent for each seed, from all rows or `among` some.

        They are fetched outside a compiled step, so that one program serves logs of any length.
        """
        shape, drawn = (len(self._rows), size), list[Tensor]()

        def draw() -> Tensor:
            places = noise.integers(len(self if among is None else among), *shape)
            places = places if among is None else among[places]
            shared = len(self._table) == self._n_logged
            drawn[:] = [places if shared else self._rows.gather(1, places)]
            return drawn[0]

        rows = supplied(draw, shape, torch.long, noise.device)
        form = (*shape, self._table.shape[1]), torch.float32, noise.device
        return self._batch(rows, supplied(lambda: take(self._table, drawn[0]), *form))

    def spread(self, size: int) -> Batch:
        """Rows scattered evenly by the golden ratio, which no episode length is in step with."""
        steps = torch.arange(min(size, len(self)), dtype=torch.float64, device=self._rows.device)
        return self._batch(self._rows[:, (steps * (5**0.5 - 1) / 2 % 1 * len(self)).long()])

    def whole(self) -> Batch:
        """Every row once, in the log's order, as if for one seed."""
        return self._batch(self._rows[:1, : len(self)])

    def at(self, rows: Tensor) -> Batch:
        """Those rows, in any shape."""
        return self._batch(rows)

    def segments(self, rows: Tensor, length: int) -> Batch:
        """Up to `length` logged steps from each row, folded into one transition.

        Its reward is sum_j gamma^j r_{t+j}, its next state is where the segment ends, and its
        discount is gamma to the number of steps taken, or zero if the episode terminated.
        """
        steps = torch.arange(length, device=rows.device)
        last = torch.minimum(rows + length - 1, self._last[rows])
        ahead = rows[..., None] + steps
        rewards = self._column("reward", self._table)[torch.minimum(ahead, last[..., None])]
        total = (self._gamma**steps * rewards * (ahead <= last[..., None])).sum(-1)
        first, final = self._batch(rows), self._batch(last)
        discount = self._gamma ** (last - rows) * final.discount
        return Batch(first.state, first.action, total, final.next_state, discount, rows)

    def reserve(self, size: int) -> None:
        """Make room for `size` more rows for each seed, so that `extend` moves no tensor."""
        if (lacking := len(self) + size - self._rows.shape[1]) > 0:
            self._rows, rows = pad(self._rows, (0, lacking)), lacking * len(self._rows)
            self._table, self._last = pad(self._table, (0, 0, 0, rows)), pad(self._last, (0, rows))

    def extend(self, logs: Sequence[Log]) -> None:
        """Add one log for each seed, which only that seed will draw from. The units stay."""
        units, device = self.units, self._rows.device
        if units.masks:
            raise InputError("a run on a log with masks cannot take rows from a simulator")
        space = units.encoder and units.encoder.space
        fitting = (
            conform(log, space, units.actions, reader="the run") if space else log for log in logs
        )
        parts = [self._transitions(log.to(device)) for log in fitting]
        if len(parts) != len(self._rows) or len({len(last) for _, last in parts}) > 1:
            raise InputError(f"give {len(self._rows)} logs of the same length, one for each seed")
        self.reserve(size := len(parts[0][1]))
        for own, (columns, last) in zip(self._rows, parts, strict=True):
            added = torch.arange(self._filled, self._filled + size, device=device)
            self._table[added], self._last[added] = self._joined(columns), last + self._filled
            own[len(self) : len(self) + size] = added
            self._filled += size
            self._widen(columns)
        self._length += size
        self._logs += logs
        vars(self).pop("fingerprint", None)

    def scaled_reward(self, reward: Tensor, discount: Tensor) -> Tensor:
        """From the log's units to the critic's."""
        return ((reward - self.offset * (1 - discount.double())) / self.scale).float()

    @cached_property
    def fingerprint(self) -> str:
        """Of the logs as given. What is computed from them rounds differently on other machines."""
        digest, columns = hashlib.sha256(), [self.units.action_low, self.units.action_high]
        for log in self._logs:
            columns += [getattr(log, name) for name in _FINGERPRINTED]
        for column in columns:
            if column is not None:
                digest.update(column.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _batch(self, rows: Tensor, part: Tensor | None = None) -> Batch:
        part = take(self._table, rows) if part is None else part
        action, reward, discount = (self._column(x, part) for x in ("action", "reward", "discount"))
        state, next_state = self._states("state", part), self._states("next_state", part)
        ahead = self._column("next_action", part) if self._looks_ahead else None
        return Batch(state, action, reward, next_state, discount, rows, ahead)

    def _column(self, name: str, part: Tensor) -> Tensor:
        place, dtype = self.layout[name]
        return part[..., place] if dtype.is_floating_point else part[..., place].to(dtype)

    def _states(self, name: str, part: Tensor) -> Tensor:
        if (governs := self.units.governs) is None:
            return self.units.inputs(self._column(name, part))
        allowed = self._column(f"{name}_allowed", part)
        return self.units.inputs(self._column(name, part), permitted(allowed, governs))

    def _widen(self, columns: dict[str, Tensor]) -> None:
        """Keep the extreme rewards of the rows that go on, and of those that end."""
        ends = columns["discount"] == 0
        parts = columns["reward"][~ends], columns["reward"][ends]
        seen = (
            (*old, *map(float, new.aminmax())) if len(new) else old
            for old, new in zip(self._extremes, parts, strict=True)
        )
        self._extremes = tuple((min(x), max(x)) if x else () for x in seen)

    def _joined(self, columns: dict[str, Tensor]) -> Tensor:
        reward = self.scaled_reward(columns["reward"], columns["discount"])
        return torch.column_stack([x.float() for x in (columns | {"reward": reward}).values()])

    def _transitions(self, log: Log) -> tuple[dict[str, Tensor], Tensor]:
        """The columns, and for each row the last one of its episode."""
        found = transitions(log, "stationary", gamma=self._gamma * self._bootstraps)
        keep, self.assumptions = found.usable, found.assumptions if self._bootstraps else ()
        state, next_state = (log.reward, log.reward) if log.state is None else log.states()
        episode, ends, action = log.episode[keep], found.stops[keep], self._actions(log)
        closes = ends | (episode != episode.roll(-1))
        closes[-1] = True
        columns = {
            "state": self.units.pack_states(state[keep]),
            "action": action[keep],
            "reward": log.reward[keep].double(),
            "next_state": self.units.pack_states(next_state[keep]),
            "discount": self._gamma * (~ends).float(),
        }
        if self._looks_ahead:
            ahead = action.roll(-1, 0).float().index_fill(0, log.last, torch.nan)
            columns["next_action"] = ahead[keep]
        if log.allowed is not None:
            columns["state_allowed"] = log.allowed[keep]
            columns["next_state_allowed"] = next_masks(log)[0][keep]
        return columns, closes.nonzero()[:, 0][closes.cumsum(0) - closes.long()]

    def _actions(self, log: Log) -> Tensor:
        if (known := self.units.actions.labels) is None:
            return self.units.scale_actions(log.action).float()
        distinct, action = log.action.unique(return_inverse=True)
        labels = distinct.cpu().numpy()
        codes = positions(labels if log.action_labels is None else log.action_labels[labels], known)
        if (codes < 0).any() or (log.action_labels is not None and labels[0] < 0):
            raise InputError(f"{log.source} has actions that the first log did not")
        return torch.as_tensor(codes, device=log.device)[action]
