"""Files of named arrays: npz, HDF5 in the D4RL and d3rlpy layouts, and Minari data sets."""

import gzip
import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.logs._schema import Schema
from orlbook.logs._table import Table

SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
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


def read(path: Path, schema: Schema) -> Table:
    """A file with one of `SUFFIXES`, or the folder of a Minari data set."""
    if path.is_dir():
        return read_hdf5(minari_file(path), schema)
    if path.suffix.lower() == ".npz":
        return from_arrays(read_npz(path), schema, str(path))
    return read_hdf5(path, schema)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        check_size(str(path), n_bytes=sum(item.file_size for item in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        try:
            return dict(arrays)
        except MemoryError as error:
            raise InputError(f"{path} is beyond the size limit: {error}") from error


def minari_file(folder: Path) -> Path:
    for parent in folder / "data", folder:
        if files := sorted(parent.glob("main_data.hdf5*")):
            return files[0]
    raise InputError(f"{folder} is a folder, but not a Minari data set: no data/main_data.hdf5.")


def read_hdf5(path: Path, schema: Schema) -> Table:
    with _open_hdf5(path) as file:
        episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        arrays = _minari(file, episodes, str(path)) if episodes else _datasets(file)
        return from_arrays(arrays, schema, str(path))


def from_arrays(arrays: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """A table from arrays with one row per step. Only those we use are read."""
    names = [name for name in arrays if arrays[name].shape]
    usual = {
        ours: theirs
        for theirs, ours in _PLURALS.items()
        if theirs in names and theirs not in schema.renamed.values()
    }
    found = Schema(schema.names, schema.required, {**usual, **schema.renamed}).match(names, source)
    used = {name: [names[i] for i in positions] for name, positions in found.items()}
    if "episode_terminals" in names:
        used["episode_end"] = ["episode_terminals"]
    shapes = {theirs: arrays[theirs].shape for group in used.values() for theirs in group}
    n_rows = shapes[used["reward"][0]][0]
    check_size(source, rows=n_rows, values=sum(map(math.prod, shapes.values())))
    if not n_rows:
        raise InputError(f"{source}: the arrays have no rows.")
    for theirs, shape in shapes.items():
        if shape[0] != n_rows:
            raise InputError(f"{source}: {theirs!r} has {shape[0]:,} rows, the rewards {n_rows:,}.")

    table = Table(source, {}, pd.RangeIndex(n_rows))
    for name, group in used.items():
        table.columns[name] = [part for theirs in group for part in _parts(theirs, arrays[theirs])]
        if len(shapes[group[0]]) > 1 and arrays[group[0]].dtype.kind == "f":
            table.vectors.add(name)
    if "discrete_action" in arrays:
        (table.vectors.discard if arrays["discrete_action"][()] else table.vectors.add)("action")
    if usual and "episode" not in table:
        _number_episodes(table)
    return table


def _parts(name: str, array: Any) -> list[pd.Series]:
    flat = np.asarray(array).reshape(len(array), -1)
    flat = flat.astype(str) if flat.dtype.kind == "S" else flat
    if flat.shape[1] == 1:
        return [pd.Series(flat[:, 0], name=name)]
    return [pd.Series(flat[:, i], name=f"{name}[{i}]") for i in range(flat.shape[1])]


def _number_episodes(table: Table) -> None:
    """These layouts mark ends by flags. Rows after the last flag are an episode too."""
    marks = ["episode_end"] if "episode_end" in table else ["terminated", "truncated"]
    if flags := [table.flags(table.columns[name][0]) for name in marks if name in table]:
        ends = np.logical_or.reduce(flags)
        table.columns["episode"] = [pd.Series(ends.cumsum() - ends, name="episode")]


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    if path.suffix.lower() != ".gz":
        with h5py.File(path, "r") as file:
            yield file
        return
    with gzip.open(path) as packed, tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(packed, unpacked)
        with h5py.File(unpacked, "r") as file:
            yield file


def _datasets(group: Any) -> dict[str, Any]:
    """Every array under a group, by its path, unread."""
    import h5py

    names: list[str] = []
    group.visit(names.append)
    return {name: group[name] for name in names if isinstance(group[name], h5py.Dataset)}


def _minari(file: Any, episodes: list[str], source: str) -> dict[str, np.ndarray]:
    """One group per episode, with one more observation than actions. Dict spaces are joined."""
    groups = {int(name.removeprefix("episode_")): _datasets(file[name]) for name in episodes}
    check_size(source, values=sum(x.size for group in groups.values() for x in group.values()))
    columns: dict[str, list[np.ndarray]] = {}
    for number, group in sorted(groups.items()):
        states, n = _joined(group, "observations"), len(group["rewards"])
        if len(states) != n + 1:
            raise InputError(
                f"{source}: episode_{number} has {len(states)} observations for {n} rewards."
            )
        rows = {name: _joined(group, name) for name in _PLURALS if name in group}
        rows |= {"observations": states[:-1], "next_observations": states[1:]}
        rows |= {"actions": _joined(group, "actions"), "episode": np.full(n, number)}
        for name, values in rows.items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def _joined(group: Mapping[str, Any], name: str) -> np.ndarray:
    if name in group:
        return np.asarray(group[name])
    leaves = [np.asarray(group[key]) for key in sorted(group) if key.startswith(f"{name}/")]
    if not leaves:
        raise KeyError(f"an episode has no {name}")
    return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
