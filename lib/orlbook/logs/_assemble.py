"""From a table of cells to a log: order the rows, find the episodes, link the successors."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook._errors import InputError
from orlbook.logs._log import Log
from orlbook.logs._table import Table, trimmed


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


def assemble(table: Table) -> Log:
    """Columns leave the table as they are converted, so a large log is never held twice."""
    for name in {"reward", "terminated", "truncated", "behavior_prob", "target_prob"}:
        if len(table.columns.get(name, ())) > 1:
            raise InputError(f"{table.source}: {name!r} must hold one value per row.")
    episodes = _find_episodes(table)
    action, action_labels = _coded(table, "action", table.columns.pop("action"))
    arrays = {"action": action, "reward": table.numbers(table.columns.pop("reward")[0])}
    for name in "behavior_prob", "target_prob":
        if name in table:
            arrays[name] = _probabilities(table, name, densities=action.ndim == 2)
    arrays = {name: values[episodes.order] for name, values in arrays.items()}
    arrays |= _endings(table, episodes)
    state_labels = None
    if "state" in table:
        states, state_labels = _states(table, episodes)
        arrays |= states
    if "group" in table:
        arrays["group"] = _groups(table, episodes)
    tensors: dict[str, Any] = {name: torch.from_numpy(values) for name, values in arrays.items()}
    return Log(
        offsets=torch.from_numpy(episodes.offsets),
        state_labels=state_labels,
        action_labels=action_labels,
        episode_labels=episodes.labels,
        source=table.source,
        notes=tuple(table.notes),
        **tensors,
    )


def _numbered(table: Table, parts: list[pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rank among the distinct keys, and those keys. Ranks ignore the order of rows."""
    keys = [table.keys(part) for part in parts]
    if len(keys) > 1:
        codes, distinct = pd.MultiIndex.from_arrays(keys).factorize(sort=True)
        return codes, np.array(["/".join(map(str, key)) for key in distinct], dtype=object)
    codes, distinct = pd.factorize(keys[0], sort=True)
    return codes, np.asarray(distinct)


def _find_episodes(table: Table) -> _Episodes:
    n_rows = len(table.rows)
    if "episode" not in table:
        if "t" in table or "terminated" in table or "next_state" in table:
            table.notes.append(
                "There is no 'episode' column, so each row is an episode of one step. "
                "If yours has another name, say so with --column episode=NAME."
            )
        return _Episodes(slice(None), np.arange(n_rows + 1))
    episode, labels = _numbered(table, table.columns.pop("episode"))
    offsets = np.concatenate([[0], np.bincount(episode).cumsum()])
    if "t" in table:
        return _Episodes(_step_order(table, episode, labels), offsets, labels)
    if np.count_nonzero(np.diff(episode)) >= len(labels):
        table.notes.append(
            "The rows of an episode are not together and there is no 't' column, so steps keep "
            "the order of the file. If that is wrong, name the step with --column t=NAME."
        )
    return _Episodes(_sorted(episode), offsets, labels)


def _sorted(*keys: np.ndarray) -> np.ndarray | slice:
    """The stable order by the first key, then the second, and so on."""
    rising = keys[-1][1:] >= keys[-1][:-1]
    for key in keys[-2::-1]:
        rising = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & rising)
    return slice(None) if rising.all() else np.lexsort(keys[::-1])


def _step_order(table: Table, episode: np.ndarray, labels: np.ndarray) -> np.ndarray | slice:
    parts = table.columns.pop("t")
    steps, *others = product(*(table.orders(part) for part in parts))
    order = _sorted(episode, *steps)
    for other in others:
        rows = np.arange(len(episode))
        disputed = np.zeros(len(rows), bool)
        disputed[order] = rows[order] != rows[_sorted(episode, *other)]
        problem = "{} could be day first or month first, and the order depends on it. "
        table.reject(parts[0], disputed, problem + "Write dates as 2024-01-31.")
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


def _coded(table: Table, name: str, parts: list[pd.Series]) -> tuple[np.ndarray, np.ndarray | None]:
    """Whole numbers as they are, text as codes with their labels, and the rest as vectors."""
    if len(parts) > 1 or name in table.vectors:
        dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64
        return np.stack([table.numbers(part, dtype=dtype) for part in parts], axis=1), None
    keys = table.keys(parts[0])
    if isinstance(keys, pd.Series):
        codes, labels = pd.factorize(keys, sort=True)
        return codes, np.asarray(labels, dtype=object)
    return (keys[:, None] if keys.dtype.kind == "f" else keys), None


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


def _states(table: Table, episodes: _Episodes) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """A row with no next state takes the following row's state, never across an episode's end."""
    parts, last = table.columns.pop("state"), episodes.last
    next_parts = table.columns.pop("next_state", [])
    if next_parts and len(next_parts) != len(parts):
        raise InputError(
            f"{table.source}: a state has {len(parts)} columns but a next state {len(next_parts)}."
        )
    if not next_parts:
        state, labels = _coded(table, "state", parts)
        state, given = state[episodes.order], np.zeros_like(last)
        next_state = state.copy()
    else:
        ends = np.empty_like(last)
        ends[episodes.order] = last
        state, next_state, given, labels = _coded_together(table, parts, next_parts, ends)
        state, next_state, given = (x[episodes.order] for x in (state, next_state, given))
    fill = (~given & ~last)[:-1].reshape(-1, *[1] * (state.ndim - 1))
    np.copyto(next_state[:-1], state[1:], where=fill)
    arrays = {"state": state, "next_state": next_state}
    if not (known := given | ~last).all():
        arrays["next_known"] = known
    return arrays, labels


def _coded_together(
    table: Table, parts: list[pd.Series], next_parts: list[pd.Series], last: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """States and next states in one coding, and where a next state was given."""
    empty = np.logical_and.reduce([trimmed(part).isna().to_numpy() for part in next_parts])
    if len(parts) == 1 and table.as_numbers(parts[0]) is not None:
        # A word such as END or NA after a last row does not turn numbered states into labels.
        empty |= last & ~table.is_number(next_parts[0])
    if empty.any():
        next_parts = [
            after.astype(object).mask(empty, before.astype(object)).infer_objects()
            for before, after in zip(parts, next_parts, strict=True)
        ]
    state, labels = _coded(table, "state", parts)
    next_state, next_labels = _coded(table, "state", next_parts)
    if labels is not None or next_labels is not None:
        sides = (table.filled(side[0]).astype(str) for side in (parts, next_parts))
        codes, distinct = pd.factorize(pd.concat(sides), sort=True)
        state, next_state = np.split(codes, 2)
        labels = np.asarray(distinct, dtype=object)
    elif state.ndim != next_state.ndim or state.dtype != next_state.dtype:
        state, next_state = (x.reshape(len(x), -1).astype(float) for x in (state, next_state))
    return state, next_state, ~empty, labels


def _groups(table: Table, episodes: _Episodes) -> np.ndarray:
    parts = table.columns.pop("group")
    group = _numbered(table, parts)[0][episodes.order]
    changes = np.zeros(len(group), bool)
    changes[episodes.order] = np.concatenate([[False], (np.diff(group) != 0) & ~episodes.last[:-1]])
    table.reject(parts[0], changes, "the group changes to {} within an episode.")
    return group[episodes.offsets[:-1]]
