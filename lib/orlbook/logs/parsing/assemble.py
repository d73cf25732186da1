"""From a table of cells to a log: order the rows, find the episodes, link the successors."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook._utils.errors import InputError
from orlbook.logs.log import Log
from orlbook.logs.parsing.allowed import next_flags, read_masks
from orlbook.logs.parsing.keys import combined, keys
from orlbook.logs.parsing.kinds import code_actions, code_states, next_given
from orlbook.logs.parsing.originals import state_columns
from orlbook.logs.parsing.steps import DATE_FORMAT, orders
from orlbook.logs.parsing.table import Table


@dataclass(frozen=True)
class _Episodes:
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


def assemble(
    table: Table,
    *,
    mapped: Collection[str] = (),
    date_format: str | None = None,
    drop_missing: bool = False,
) -> Log:
    """Columns leave the table as they are converted, so a large log is never held twice.

    `mapped` are the names for which the user chose a column.
    """
    for name in {"reward", "terminated", "truncated", "behavior_prob", "target_prob"}:
        if len(table.columns.get(name, ())) > 1:
            raise InputError(f"{table.source}: {name!r} must hold one value per row.")
    _require_rewards(table, drop_missing)
    episodes = _find_episodes(table, date_format)
    actions = code_actions(table, table.columns.pop("action"))
    masks, allowed, next_allowed = read_masks(table, actions, mapped)
    arrays = {"action": actions.values[0], "reward": table.numbers(table.columns.pop("reward")[0])}
    continuous = arrays["action"].ndim == 2
    for name in "behavior_prob", "target_prob":
        if name in table:
            arrays[name] = _probabilities(table, name, densities=continuous)
    if allowed is not None:
        arrays["allowed"] = allowed
    arrays = {name: values[episodes.order] for name, values in arrays.items()}
    arrays |= _endings(table, episodes)
    fields: dict[str, Any] = _states(table, episodes) if "state" in table else {}
    if next_allowed:
        known = fields.get("next_known", np.full_like(episodes.last, "state" in fields))
        arrays["next_allowed"] = _next_allowed(table, next_allowed, arrays, episodes, known)
    if "group" in table:
        arrays["group"] = _groups(table, episodes)
    if continuous and table.action_bounds is not None:
        arrays["action_bounds"] = np.array(table.action_bounds, arrays["action"].dtype)
    arrays |= {
        name: fields[name] for name in ("state", "next_state", "next_known") if name in fields
    }
    fields |= {name: torch.from_numpy(values) for name, values in arrays.items()}
    return Log(
        offsets=torch.from_numpy(episodes.offsets),
        action_labels=actions.labels,
        action_columns=actions.columns,
        masks=masks,
        episode_labels=episodes.labels,
        table=None if table.own is None else table.own.take(episodes.order),
        source=table.source,
        notes=tuple(dict.fromkeys(table.notes)),
        **fields,
    )


def _require_rewards(table: Table, drop: bool) -> None:
    """Rows leave before anything is coded, so that nothing is learned from them."""
    (reward,) = table.columns["reward"]
    if not (lacking := table.gaps(reward)).any():
        return
    first, count = int(lacking.argmax()), f"{lacking.sum():,} of {len(lacking):,}"
    if not drop:
        cell = "" if pd.isna(reward.iloc[first]) else str(reward.iloc[first]).strip()
        table.fail(
            reward,
            first,
            (f"{cell!r} is not a finite number." if cell else "the value is missing.")
            + f" Rows that lack the reward: {count}. To leave them out, use --drop-missing or "
            "drop_missing=True.",
        )
    note = f"Rows left out because they lack the reward: {count}."
    if "episode" in table:
        episode = _numbered(table, table.columns["episode"])[0]
        spoiled = np.unique(episode[lacking])
        if (whole := np.isin(episode, spoiled)).sum() > lacking.sum():
            note += f" Their episodes went with them: {len(spoiled):,}, of {whole.sum():,} rows."
        lacking = whole
    if lacking.all():
        raise InputError(f"{table.source}: every episode lacks a reward in {reward.name!r}.")
    table.rows = table.rows[~lacking]
    table.own = table.own and table.own.drop(lacking)
    for name, parts in table.columns.items():
        table.columns[name] = [part[~lacking] for part in parts]
    table.notes.append(
        f"{note} An estimate speaks only for those with an outcome, who may differ from the rest."
    )


def _numbered(table: Table, parts: list[pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    ranked = [keys(table, part, strict=True) for part in parts]
    if len(ranked) == 1:
        return ranked[0]
    codes, distinct = combined(ranked)
    return codes, np.array(["/".join(map(str, key)) for key in distinct], dtype=object)


def _find_episodes(table: Table, date_format: str | None) -> _Episodes:
    n_rows = len(table.rows)
    if "episode" not in table:
        if "t" in table or "terminated" in table or "next_state" in table:
            table.notes.append(
                "There is no 'episode' column, so each row is an episode of one step. "
                'If yours has another name, say so with columns={"episode": "NAME"}.'
            )
        return _Episodes(slice(None), np.arange(n_rows + 1))
    episode, labels = _numbered(table, table.columns.pop("episode"))
    offsets = np.concatenate([[0], np.bincount(episode).cumsum()])
    if "t" in table:
        return _Episodes(_step_order(table, episode, labels, date_format), offsets, labels)
    if np.count_nonzero(np.diff(episode)) >= len(labels):
        table.notes.append(
            "The rows of an episode are not together and there is no 't' column, so steps keep "
            'the order of the file. If that is wrong, name the step with columns={"t": "NAME"}.'
        )
    return _Episodes(_sorted(episode), offsets, labels)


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
        table.reject(parts[0], disputed, f"{problem}so the order is ambiguous. {DATE_FORMAT}")
    same = np.diff(episode[order]) == 0
    moves = [np.diff(step[order]) for step in steps]
    if (repeated := np.logical_and.reduce([same, *(move == 0 for move in moves)])).any():
        first, second = np.arange(len(episode))[order][repeated.argmax() :][:2]
        table.fail(
            parts[0],
            second,
            f"episode {labels[episode[second]]} repeats the step {parts[0].iloc[second]} "
            f"of row {table.rows[first]}.",
        )
    n_gaps = np.count_nonzero(same & (moves[0] > 1))
    if len(steps) == 1 and 0 < n_gaps < np.count_nonzero(same & (moves[0] == 1)):
        table.notes.append(
            f"Places where {parts[0].name!r} skips ahead within an episode: {n_gaps:,}. "
            "The rows on either side are treated as consecutive steps."
        )
    return order


def _probabilities(table: Table, name: str, *, densities: bool) -> np.ndarray:
    (column,) = table.columns.pop(name)
    values = table.numbers(column)
    table.reject(column, values < 0, "the probability {} is negative.")
    if name == "behavior_prob":
        table.reject(column, values == 0, "the probability is 0, yet the action was taken.")
    if not densities:
        table.reject(column, values > 1 + 1e-6, "the probability {} is above 1.")
    return values


def _endings(table: Table, episodes: _Episodes) -> dict[str, np.ndarray]:
    last = episodes.last
    flags = {
        name: table.flags(table.columns.pop(name)[0])[episodes.order]
        for name in ("terminated", "truncated")
        if name in table
    }
    for name, flag in flags.items():
        if early := np.count_nonzero(flag & ~last):
            table.notes.append(
                f"Rows marked {name} before their episode's last row: {early:,}. "
                "The file's own episode boundaries were kept."
            )
    terminated = flags.get("terminated", np.zeros_like(last))
    cut = last if "terminated" in flags else last & flags.get("truncated", False)
    return {"terminated": terminated, "truncated": cut & ~terminated}


def _states(table: Table, episodes: _Episodes) -> dict[str, Any]:
    """A row with no next state takes the following row's state, never across an episode's end."""
    parts, last = table.columns.pop("state"), episodes.last
    after, given = table.columns.pop("next_state", []), np.zeros_like(last)
    if after and len(after) != len(parts):
        raise InputError(
            f"{table.source}: a state has {len(parts)} columns but a next state {len(after)}."
        )
    if after:
        given = next_given(table, parts, after, episodes.unsorted(last))
    coded = code_states(table, parts, after, given)
    state, given = coded.values[0][episodes.order], given[episodes.order]
    next_state = coded.values[1][episodes.order] if after else state.copy()
    fill = (~given & ~last)[:-1].reshape(-1, *[1] * (state.ndim - 1))
    np.copyto(next_state[:-1], state[1:], where=fill)
    fields = {"state": state, "next_state": next_state}
    if not (known := given | ~last).all():
        fields["next_known"] = known
    columns = state_columns(table, coded, [parts, after] if after else [parts])
    return fields | {"state_labels": coded.labels, "state_columns": columns}


def _next_allowed(
    table: Table,
    parts: list[pd.Series],
    arrays: dict[str, np.ndarray],
    episodes: _Episodes,
    known: np.ndarray,
) -> np.ndarray:
    """A blank within an episode takes the following row's flag, as a blank next state does."""
    needed = episodes.unsorted(known & episodes.last & ~arrays["terminated"])
    columns = zip(*(next_flags(table, part, needed) for part in parts), strict=True)
    flags, blank = (np.stack(x, 1)[episodes.order] for x in columns)
    np.copyto(flags[:-1], arrays["allowed"][1:], where=(blank & ~episodes.last[:, None])[:-1])
    return flags


def _groups(table: Table, episodes: _Episodes) -> np.ndarray:
    parts = table.columns.pop("group")
    group = _numbered(table, parts)[0][episodes.order]
    changes = np.concatenate([[False], (np.diff(group) != 0) & ~episodes.last[:-1]])
    table.reject(parts[0], episodes.unsorted(changes), "the group changes to {} within an episode.")
    return group[episodes.offsets[:-1]]
