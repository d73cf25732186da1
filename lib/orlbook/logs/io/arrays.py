"""From named arrays with one row per step to a table."""

import gzip
import math
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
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


def read_npz(path: Path, schema: Schema) -> Table:
    """Only the arrays that are used are read, and nothing is unpickled."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        members = {name.removesuffix(".npy"): _Member(archive, name) for name in names}
        if pickled := [name for name, member in members.items() if member.dtype.hasobject]:
            raise InputError(
                f"{path}: {pickled[0]!r} holds Python objects. Object arrays cannot be loaded, "
                "since unpickling can run code. Save numbers or text."
            )
        return from_arrays(members, schema, str(path))


class _Member:
    """An array whose header alone has been read, as h5py holds its own."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(file)
            else:
                self.shape, _, self.dtype = np.lib.format.read_array_header_2_0(file)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._archive.open(self._name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def open_hdf5(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Every array of a file by its path, unread; and the file's attributes."""
    import h5py

    with ExitStack() as stack:
        data: Any = path
        if path.suffix.lower() == ".gz":
            packed = stack.enter_context(gzip.open(path))
            data = stack.enter_context(tempfile.TemporaryFile())
            while data.write(packed.read(2**20)):
                check_size(str(path), n_bytes=data.tell())
        file, found = stack.enter_context(h5py.File(data, "r")), dict[str, Any]()
        file.visititems(found.__setitem__)
        arrays = {name: x for name, x in found.items() if isinstance(x, h5py.Dataset)}
        yield arrays, dict(file.attrs)


def from_arrays(arrays: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """Pick a log's columns among arrays, or DataFrames of named parts. Only those used are read.

    The names of D4RL, d3rlpy, Minari and OGBench stand for ours.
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
    elif used.get("terminated") == ["terminals"] and not {"episode", "truncated"} & {*used}:
        flags = d4rl.OGBENCH_FLAGS.intersection(names)
        used |= {x: [x] for x in flags if math.prod(arrays[x].shape[1:]) == 1}
    needed = {theirs: arrays[theirs] for group in used.values() for theirs in group}
    n_rows = needed[used["reward"][0]].shape[0]
    check_arrays(source, needed.values(), n_rows)
    if not n_rows:
        raise InputError(f"{source}: the arrays have no rows.")
    for theirs, array in needed.items():
        if (length := array.shape[0]) != n_rows:
            raise InputError(f"{source}: {theirs!r} has {length:,} rows, the rewards {n_rows:,}.")

    if logarithms := used.get("behavior_prob") == [d4rl.LOG_PROBS]:
        del used["behavior_prob"]
    table = Table(source, {}, pd.RangeIndex(n_rows))
    for name, group in used.items():
        _add(table, name, [(theirs, arrays[theirs]) for theirs in group])
    if "discrete_action" in arrays:
        discrete = np.asarray(arrays["discrete_action"]).item()
        (table.vectors.discard if discrete else table.vectors.add)("action")
    settled = "episode" in table or "episode" in schema.renamed
    if d4rl.OGBENCH_FLAGS & table.columns.keys():
        d4rl.ogbench_episodes(table)
    elif not settled and (_PLURALS.keys() & names or "episode_end" in table):
        d4rl.number_episodes(table)
    if logarithms or (d4rl.LOG_PROBS in names and "behavior_prob" not in {*used, *schema.renamed}):
        d4rl.add_behavior_prob(table, arrays[d4rl.LOG_PROBS])
    return table


def check_arrays(source: str, arrays: Collection[Any], n_rows: int) -> None:
    """Refuse arrays by the sizes that they declare, before they are read."""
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
            parts += [column for _, column in array.reset_index(drop=True).items()]
            continue
        values = np.asarray(array)
        # A log remembers the names of flags, and the bits of an observation have none.
        bits = values.dtype == bool and name not in table.named and name in _SPACES
        parts += as_columns(theirs, values.view(np.uint8) if bits else values, table.source)
    if len(arrays[0][1].shape) > 1 and parts[0].dtype.kind == "f":
        table.vectors.add(name)
