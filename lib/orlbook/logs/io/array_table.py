"""From named arrays with one row per step to a table."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import TooLargeError, check_size
from orlbook.logs.io import d4rl
from orlbook.logs.io.nested import as_columns
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table

_PLURALS = {
    "observations": "state",
    "next_observations": "next_state",
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminated",
    "terminations": "terminated",
    "timeouts": "truncated",
    "truncations": "truncated",
}
_SPACES = ("state", "next_state", "action")
_MAX_WIDTH = 1_000_000


def from_arrays(arrays: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """Pick a log's columns among arrays. Only those that are used are read.

    Args:
        arrays: Whatever has a shape and becomes a NumPy array, or DataFrames of named parts.
        schema: The columns to look for. The names of D4RL, d3rlpy and Minari stand for ours.
        source: The file, for messages.

    Returns:
        One row per step.

    Raises:
        InputError: If an array is missing, is too large, or has another length than the rewards.
    """
    names = [name for name in arrays if arrays[name].shape]
    usual = {
        ours: theirs
        for theirs, ours in _PLURALS.items()
        if theirs in names and theirs not in schema.renamed.values()
    }
    found = replace(schema, renamed={**usual, **schema.renamed}).match(names, source)
    used = {name: [names[i] for i in positions] for name, positions in found.items()}
    if "episode_terminals" in names and "episode" not in used:
        used["episode_end"] = ["episode_terminals"]
    needed = {theirs: arrays[theirs] for group in used.values() for theirs in group}
    n_rows = needed[used["reward"][0]].shape[0]
    check_arrays(source, needed.values(), n_rows)
    if not n_rows:
        raise InputError(f"{source}: the arrays have no rows.")
    for theirs, array in needed.items():
        if (length := array.shape[0]) != n_rows:
            raise InputError(f"{source}: {theirs!r} has {length:,} rows, the rewards {n_rows:,}.")

    if used.get("behavior_prob") == [d4rl.LOG_PROBS]:
        del used["behavior_prob"]
    table = Table(source, {}, pd.RangeIndex(n_rows))
    for name, group in used.items():
        _add(table, name, [(theirs, arrays[theirs]) for theirs in group])
    if "discrete_action" in arrays:
        discrete = np.asarray(arrays["discrete_action"]).item()
        (table.vectors.discard if discrete else table.vectors.add)("action")
    if "episode" not in table and (_PLURALS.keys() & names or "episode_end" in table):
        d4rl.number_episodes(table)
    if d4rl.LOG_PROBS in names and "behavior_prob" not in table:
        d4rl.add_behavior_prob(table, arrays[d4rl.LOG_PROBS])
    return table


def check_arrays(source: str, arrays: Collection[Any], n_rows: int) -> None:
    """Refuse arrays by the sizes that they declare, before they are read.

    Args:
        source: The file, for messages.
        arrays: Each has a shape.
        n_rows: The steps in the log.

    Raises:
        InputError: If they are beyond a limit.
    """
    sizes = [(math.prod(x.shape), getattr(x, "dtype", np.dtype(float)).itemsize) for x in arrays]
    n_bytes = sum(size * itemsize for size, itemsize in sizes)
    check_size(source, rows=n_rows, values=sum(size for size, _ in sizes), n_bytes=n_bytes)
    if (width := max(math.prod(x.shape[1:]) for x in arrays)) > _MAX_WIDTH:
        raise TooLargeError(
            f"{source} holds {width:,} values in one step, and the limit is {_MAX_WIDTH:,}."
        )


def _add(table: Table, name: str, arrays: list[tuple[str, Any]]) -> None:
    """Only arrays of one value a step, under names of their own, are remembered by name."""
    if all(len(array.shape) == 1 and theirs not in _PLURALS for theirs, array in arrays):
        table.named.add(name)
    parts = table.columns[name] = []
    for theirs, array in arrays:
        if isinstance(array, pd.DataFrame):
            parts += [column for _, column in array.items()]
            continue
        values = np.asarray(array)
        # A log remembers the names of flags, and the bits of an observation have none.
        bits = values.dtype == bool and name not in table.named and name in _SPACES
        parts += as_columns(theirs, values.view(np.uint8) if bits else values, table.source)
    if len(arrays[0][1].shape) > 1 and parts[0].dtype.kind == "f":
        table.vectors.add(name)
