"""Signs that a table was spoiled on its way here. They are too plain to need a p-value."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from orlbook.evaluation.audit_sample import Coded, Sample
from orlbook.evaluation.reasons import Reason
from orlbook.fitting.wild_cells import CODES, tame_range
from orlbook.logs import Log

# A fault in fewer of the episodes than this is let pass.
TOLERATED = 0.01
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIME_UNIT = re.compile(
    r"\b(sec|min|minute|age|\w*(second|hour|day|week|month|year|time|timestamp)|date)s?\b(?! step)"
)
_COUNTED_ROWS = 30_000


def spoiled(log: Log, s: Sample) -> Iterator[Reason]:
    yield from _reward_in_state(s)
    yield from _wild_cells(log, s.header("reward"))
    yield from _copied_rows(s)
    yield from _copied_rewards(s)
    yield from _missing_steps(log)


def _reward_in_state(s: Sample) -> Iterator[Reason]:
    """In longer episodes a reward may well be a function of the state, so only its name tells."""
    names = {column.name for column in s.columns if s.log.table} & {s.header("reward")}
    reward = Coded("", s.outcome, is_number=True)
    if s.log.max_length == 1 and s.owners and len(s.x) >= max(30, reward.counts.max() + 5):
        alike = (ranks := reward.features[0]) @ s.x
        i = np.abs(alike).argmax()
        # Ties are broken against it, so only a monotone function of the column comes out sorted.
        order = np.lexsort((-ranks, s.x[:, i] * np.sign(alike[i])))
        if ranks[order] @ np.sort(ranks) > 0.9999 * len(ranks):
            names.add(s.owners[i])
    yield from (Reason("reward_in_state", {"column": name}) for name in sorted(names)[:1])


def _wild_cells(log: Log, reward: str) -> Iterator[Reason]:
    """Those that the encoder clips, and codes. They are sought in every row: one is enough."""
    found = {reward: _codes(log.reward)}
    if log.state is not None and log.state_space is not None and not log.discrete_states:
        limits = tame_range(log.state)
        for i, (column, cells) in enumerate(zip(log.state_space.columns, log.state.T, strict=True)):
            if column.kind == "number":
                far = cells[:0]
                if limits is not None:
                    far = cells[(cells < limits[0, i]) | (cells > limits[1, i])]
                found[column.name] = far if len(far) else _codes(cells)
    for name, wild in found.items():
        if len(wild):
            yield Reason("wild_cell", {"column": name, "value": float(wild[0]), "count": len(wild)})


def _codes(cells: Tensor) -> Tensor:
    """Cells such as -999, ten times as far out as any other, among eight or more other values."""
    for end in cells.nan_to_num().aminmax():
        if abs(float(end)) in CODES:
            rest = cells[(cells != end) & ~cells.isnan()].unique()
            if (
                len(rest) >= 8
                and abs(end - rest.median()) > 10 * (rest - rest.median()).abs().max()
            ):
                return cells[cells == end]
    return cells[:0]


def _copied_rows(s: Sample) -> Iterator[Reason]:
    """A measured reward differs between like decisions. The commonest, such as 0, is no measure."""
    reward = Coded("", s.log.reward.numpy(), is_number=True)
    rows = reward.codes != reward.counts.argmax()
    tied = (reward.counts[reward.codes[rows]] > 1).sum() > TOLERATED * len(rows)
    if tied and s.log.max_length == 1 and s.log.discrete_actions and len(reward.counts) >= 100:
        dated = [s.clock] if s.clock and s.clock.name else []
        columns = s.action, *s.columns, *s.unused, *dated
        cells = pd.DataFrame(np.column_stack([x.codes[rows] for x in columns]))
        n_alike, n_copies = (
            x.duplicated().sum() for x in (cells, cells.assign(y=reward.codes[rows]))
        )
        if n_copies > TOLERATED * len(rows) and n_alike - n_copies < (len(cells) - n_alike) / 10:
            yield Reason("copied_rows", {"count": int(n_copies / s.share)})


def _copied_rewards(s: Sample) -> Iterator[Reason]:
    """A join can put each episode's total on all of its rows."""
    reward, long = s.log.reward.numpy(), s.first[s.log.lengths.numpy() > 1]
    if len(long) >= 30 and np.ptp(reward[long]) and (reward == reward[s.first][s.episode]).all():
        yield Reason("copied_rewards", {"column": s.header("reward")})


def _missing_steps(log: Log) -> Iterator[Reason]:
    """Numbers that mostly rise by one, from a common start, are steps unless named for a time."""
    names = log.table.used.get("t", ()) if log.table else ()
    words = " ".join(_WORDS.findall(" ".join(names))).lower()
    if len(names) != 1 or _TIME_UNIT.search(words) or log.max_length == 1:
        return
    part = log.select(slice(int((log.first < _COUNTED_ROWS).sum()))).to("cpu")
    assert part.table
    t = pd.to_numeric(part.table.select(names)[names[0]], errors="coerce").to_numpy(float)
    first, moves = part.first.numpy(), np.diff(t, prepend=0)
    moves[first] = t[first] - t[first].min() + 1
    counts = np.mean(moves[first] == 1) > 1 / 4 and np.mean(np.delete(moves, first) == 1) > 1 / 3
    share = len(np.unique(part.episode.numpy()[moves != 1])) / len(first)
    if counts and not (t % 1).any() and share > TOLERATED:
        yield Reason("missing_steps", {"column": names[0], "share": share})
