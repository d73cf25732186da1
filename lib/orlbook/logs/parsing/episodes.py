"""Which rows make an episode, and in what order. Where the table leaves a doubt, the read asks."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.logs.cells import compact, is_numeric
from orlbook.logs.labels import plain
from orlbook.logs.parsing.keys import ids
from orlbook.logs.parsing.schema import question
from orlbook.logs.parsing.steps import date_advice, is_time_of_day, orders
from orlbook.logs.parsing.table import Table

_COUNTER = r"(time)?step(id|idx|index|num|number|no)?"
_CLOCK = "date|datetime|time|timestamp|day|week|month|year|period|round|turn|visit|stage|seq"


@dataclass(frozen=True)
class Episodes:
    """`order` puts the table's rows in episode and step order; `last` is in that order."""

    order: np.ndarray | slice
    offsets: np.ndarray
    labels: np.ndarray | None = None

    @property
    def last(self) -> np.ndarray:
        mask = np.zeros(self.offsets[-1], bool)
        mask[self.offsets[1:] - 1] = True
        return mask

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """Values that are in episode and step order, back in the table's."""
        result = np.empty_like(values)
        result[self.order] = values
        return result


def split_at(table: Table, ends: np.ndarray) -> None:
    """Add the column `episode`. Rows after the last end are an episode too."""
    table.columns["episode"] = [pd.Series(ends.cumsum() - ends, name="episode")]


def links(table: Table) -> np.ndarray | None:
    """[R - 1], whether a row's next state is the following row's state. None if it has none."""
    states, after = (table.columns.get(name, []) for name in ("state", "next_state"))
    if not states or len(states) != len(after):
        return None
    linked = np.ones(len(table.rows) - 1, bool)
    for state, following in zip(states, after, strict=True):
        a, b = state.iloc[1:].reset_index(drop=True), following.iloc[:-1].reset_index(drop=True)
        a, b = (a, b) if is_numeric(a) and is_numeric(b) else (a.astype(str), b.astype(str))
        linked &= (a.eq(b).fillna(False) | (a.isna() & b.isna())).to_numpy(bool)
    return linked


def settle_episodes(table: Table, mapped: Collection[str]) -> None:
    """With no `episode`, each row is one, unless flags, next states or steps say otherwise."""
    if "episode" in table or "episode" in mapped:
        return
    flags = [name for name in ("terminated", "truncated") if name in table]
    ends = np.zeros(len(table.rows), bool)
    for name in flags:
        ends |= table.flags(table.columns[name][0])
    if ends.all():
        return
    linked, chained = links(table), False
    if linked is not None and (~ends[:-1]).sum() >= 20:
        varied = any(part.nunique() > 1 for part in table.columns["state"])
        chained = varied and linked[~ends[:-1]].mean() > 0.9
    flagged, newest_first = ends.any() and linked is None, ends[0] and not ends[-1]
    if (chained and ends.any()) or (flagged and {*flags} & {*mapped} and not newest_first):
        table.notes.append("There is no 'episode' column, so an episode ends at each flag.")
        split_at(table, ends)
        return
    signs = [f"{x.name!r} counts steps" for x in _counters(table) if _restarts(x)]
    signs += ["each next state is the following row's state"] * int(chained)
    if flagged and ("state" in table or {*flags} & {*mapped}):
        signs.append(f"{table.columns[flags[0]][0].name!r} ends only some rows")
    if signs:
        raise InputError(
            f"{table.source} names no episodes, yet {signs[0]}. " + question("episode")
        )
    if flags or linked is not None or "t" in table:
        table.notes.append("There is no 'episode' column, so each row is an episode of one step.")


def _counters(table: Table) -> list[pd.Series]:
    return table.columns.get("t", [])[:1] or table.spare(lambda x: re.fullmatch(_COUNTER, plain(x)))


def _restarts(steps: pd.Series) -> bool:
    """As in 0, 1, 2, 0, 1."""
    if not is_numeric(steps) or steps.is_unique:
        return False
    return bool((np.abs(np.diff(steps.to_numpy(float, na_value=np.nan))) == 1).mean() >= 0.5)


def find_episodes(table: Table, mapped: Collection[str], date_format: str | None) -> Episodes:
    if "episode" not in table:
        return Episodes(slice(None), np.arange(len(table.rows) + 1))
    episode, labels = ids(table, table.columns.pop("episode"))
    offsets = np.concatenate([[0], np.bincount(episode).cumsum()])
    if "t" in table:
        first = table.columns["t"][0]
        if first.name == "T" and "t" not in mapped and is_numeric(first):
            _check_capital_t(table, first, episode)
        return Episodes(_step_order(table, episode, labels, date_format), offsets, labels)
    order = _sorted(episode)
    if "t" not in mapped and len(labels) < len(episode):
        _check_file_order(table, episode[order], order)
        if np.count_nonzero(np.diff(episode)) >= len(labels):
            table.notes.append(
                "The rows of an episode are not together and there is no 't' column, so steps keep "
                f"the order of the file. If that is wrong, use {option('columns', {'t': 'NAME'})}."
            )
    return Episodes(order, offsets, labels)


def _check_capital_t(table: Table, column: pd.Series, episode: np.ndarray) -> None:
    """T may be a temperature. It may reorder rows only if every episode starts at one value."""
    values = pd.Series(table.numbers(column)).groupby(episode)
    if (values.diff() <= 0).any() and values.min().nunique() > 1:
        raise InputError(f"{table.source}: 'T' would reorder the steps. " + question("t", "T"))


def _check_file_order(table: Table, episode: np.ndarray, order: np.ndarray | slice) -> None:
    """Ask about a column that could be the step, unless one of them bears out the file's order."""
    same, contrary = np.diff(episode) == 0, []
    for column, readings in _clocks(table):
        for steps in readings:
            moves = np.diff(steps[order])[same]
            if (moves >= 0).all() and moves.any():
                return
            repeats = pd.DataFrame({0: episode, 1: steps[order]}).duplicated().any()
            if (moves < 0).any() and not (is_numeric(column) and repeats and (moves > 0).any()):
                contrary.append(str(column.name))
    if contrary:
        raise InputError(
            f"{table.source}: the rows of an episode are not in the order of {contrary[0]!r}. "
            + question("t", contrary[0])
        )


def _clocks(table: Table) -> Iterator[tuple[pd.Series, list[np.ndarray]]]:
    """Numbers under a name such as `step`, and dates under one such as `created_at`."""
    for column in table.spare(lambda x: re.search(rf"(?i){_COUNTER}|{_CLOCK}|[\W_]at$", x)):
        named = re.fullmatch(rf"{_COUNTER}|({_CLOCK})(id|num|number|no)?", plain(column.name))
        with suppress(InputError):
            if named or not is_numeric(column):
                yield column, orders(table, compact(column), None)


def _sorted(*keys: np.ndarray) -> np.ndarray | slice:
    """The stable order by the first key, then the second, and so on."""
    rising = keys[-1][1:] >= keys[-1][:-1]
    for key in keys[-2::-1]:
        rising = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & rising)
    return slice(None) if rising.all() else np.lexsort(keys[::-1])


def _step_order(
    table: Table, episode: np.ndarray, labels: np.ndarray, date_format: str | None
) -> np.ndarray | slice:
    parts = table.columns.pop("t")
    steps, *others = product(
        orders(table, parts[0], date_format), *(orders(table, part, None) for part in parts[1:])
    )
    order = _sorted(episode, *steps)
    for other in others:
        rows = np.arange(len(episode))
        disputed = np.zeros(len(rows), bool)
        disputed[order] = rows[order] != rows[_sorted(episode, *other)]
        problem = "{} could be a number, or a date with the year first, day first or month first, "
        table.reject(parts[0], disputed, f"{problem}so the order is ambiguous. {date_advice()}")
    if len(parts) == 1 and not date_format and is_time_of_day(parts[0]):
        _check_midnight(table, parts[0], episode)
    same = np.diff(episode[order]) == 0
    moves = [np.diff(step[order]) for step in steps]
    if (repeated := np.logical_and.reduce([same, *(move == 0 for move in moves)])).any():
        first, second = np.arange(len(episode))[order][repeated.argmax() :][:2]
        step = f"the step {parts[0].iloc[second]} of row {table.rows[first]}"
        table.fail(parts[0], second, f"episode {labels[episode[second]]} repeats {step}.")
    n_gaps = np.count_nonzero(same & (moves[0] > 1))
    if len(steps) == 1 and 0 < n_gaps < np.count_nonzero(same & (moves[0] == 1)):
        table.notes.append(
            f"Places where {parts[0].name!r} skips ahead within an episode: {n_gaps:,}. "
            "The rows on either side are treated as consecutive steps."
        )
    return order


def _check_midnight(table: Table, column: pd.Series, episode: np.ndarray) -> None:
    """Times of day alone cannot order an episode that may run into the next day."""
    cells = table.cells(column)
    times = pd.to_datetime("2000-01-01 " + cells.text, format="mixed").dt
    hours = pd.Series((times.hour + times.minute / 60).to_numpy()[cells.codes]).groupby(episode)
    moves, span = hours.diff(), hours.transform("max") - hours.transform("min")
    table.reject(
        column,
        (moves > 18) | ((moves < 0) & (span > 12)),
        "{} has no date, and its episode may run past midnight. Give the date too, as in "
        f"{option('columns', {'t': 'DATE_AND_TIME'})}, or say that each episode lies within one "
        f"day with {option('date_format', '%H:%M')}.",
    )
