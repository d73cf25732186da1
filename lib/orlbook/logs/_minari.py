"""Minari data sets: episodes with one more observation than actions, and their declared spaces."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.logs import _frames
from orlbook.logs._array_table import check_arrays, from_arrays
from orlbook.logs._nested import action_names, as_columns, in_order, joined
from orlbook.logs._schema import Schema
from orlbook.logs._table import Table

Episodes = dict[int, dict[str, Any]]
_FLAGS = ("terminations", "truncations", "terminals", "timeouts")


def episodes_among(arrays: Mapping[str, Any]) -> Episodes:
    """Sort an HDF5 file's arrays into episodes.

    Args:
        arrays: By their paths, as in `episode_3/observations/goal`.

    Returns:
        Each episode's arrays by the rest of their paths. Empty for a file of another layout.
    """
    episodes: Episodes = {}
    for path, array in arrays.items():
        if match := re.fullmatch(r"episode_(\d+)/(.+)", path):
            episodes.setdefault(int(match[1]), {})[match[2]] = array
    return episodes


def metadata_in(folder: Path) -> dict[str, Any]:
    """Read `metadata.json`.

    Args:
        folder: A data set's `data`.

    Returns:
        Its entries, or none if there is no such file.

    Raises:
        InputError: If it is damaged.
    """
    if not (path := folder / "metadata.json").is_file():
        return {}
    try:
        metadata = dict(json.loads(path.read_bytes()))
        for name in "observations", "actions":
            declared(metadata, name)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return metadata


def declared(metadata: Mapping[str, Any], name: str) -> dict[str, dict[str, Any]]:
    """The parts of a declared space.

    Args:
        metadata: The data set's.
        name: `observations` or `actions`.

    Returns:
        Each part's description by its path, which starts with `name`. Empty if none is declared.
    """

    def parts(path: str, space: dict[str, Any]) -> dict[str, dict[str, Any]]:
        if (inner := space.get("subspaces")) is None:
            return {path: space}
        if space["type"] == "Tuple":
            inner = {f"_index_{i}": part for i, part in enumerate(inner)}
        return {k: v for key in inner for k, v in parts(f"{path}/{key}", inner[key]).items()}

    space = metadata.get(f"{name.removesuffix('s')}_space")
    if space is None:
        return {}
    return parts(name, dict(json.loads(space) if isinstance(space, str | bytes) else space))


def to_table(episodes: Episodes, metadata: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """Join the episodes of a data set.

    Args:
        episodes: Their arrays, unread.
        metadata: The data set's. Without it, actions are discrete if they are held as integers.
        schema: The columns to look for.
        source: The file, for messages.

    Returns:
        One row per step.

    Raises:
        InputError: If an episode is incomplete, or the whole is too large.
    """
    episodes = dict(sorted(episodes.items()))
    paths = in_order({path for episode in episodes.values() for path in episode})
    states, actions = (
        [path for path in paths if path.split("/")[0] == name] or [name]
        for name in ("observations", "actions")
    )
    others = ["rewards", *(name for name in _FLAGS if name in paths)]
    lengths = _lengths(episodes, states, actions + others, source)
    arrays, notes = _read(episodes, states, actions + others, int(lengths.sum()), source)
    if (total := metadata.get("total_episodes", len(episodes))) != len(episodes):
        notes.append(f"The metadata count {total} episodes, and {len(episodes):,} were found.")

    seen = _whole("observations", arrays, states, source)
    now = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    rows = {name: arrays[name] for name in others}
    rows["observations"], rows["next_observations"] = _rows(seen, now), _rows(seen, now + 1)
    rows["episode"] = np.repeat(list(episodes), lengths)
    spaces = [declared(metadata, "actions").get(path, {}) for path in actions]
    discrete = [
        arrays[path].dtype.kind != "f" if not space else space["type"] != "Box"
        for path, space in zip(actions, spaces, strict=True)
    ]
    if all(discrete):
        rows["actions"] = _choices({path: arrays[path] for path in actions}, source)
    else:
        rows["actions"] = _whole("actions", arrays, actions, source)
        if any(discrete):
            notes.append("The actions have discrete and continuous parts. All count as continuous.")
    del arrays, seen

    table = from_arrays(rows, schema, source)
    table.notes += notes
    if all(discrete):
        table.vectors.discard("action")
        if isinstance(rows["actions"], pd.DataFrame):
            table.named.add("action")
        if len(parts := table.columns["action"]) > 1:
            table.kinds |= {str(part.name): "label" for part in parts}
    elif all(space.get("type") == "Box" for space in spaces):
        _bound(table, spaces, np.asarray(rows["actions"]).reshape(len(now), -1))
    return table


def _lengths(episodes: Episodes, states: list[str], steps: list[str], source: str) -> np.ndarray:
    for number, episode in episodes.items():
        if missing := [path for path in (*steps, *states) if path not in episode]:
            raise InputError(f"{source} is damaged: episode_{number} has no {missing[0]}.")
        n = len(episode["rewards"])
        for path in (*states, *steps):
            if (length := len(episode[path])) != n + (path in states):
                raise InputError(f"{source}: episode_{number} has {length} {path} for {n} rewards.")
    lengths = np.array([len(episode["rewards"]) for episode in episodes.values()])
    if not lengths.any():
        raise InputError(f"{source}: the episodes have no steps.")
    return lengths


def _read(
    episodes: Episodes, states: list[str], steps: list[str], n_rows: int, source: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each path's values over all episodes, with frames decoded, and notes on that."""
    stored = {path: [episode[path] for episode in episodes.values()] for path in states + steps}
    # Observations are held twice, as states and as next states.
    held = states + states + steps
    check_arrays(source, [array for path in held for array in stored[path]], n_rows)
    frames = {path: shape for path in states if (shape := _frames.frame_shape(stored[path][0]))}
    n_frames = n_rows + len(episodes)
    check_size(source, values=2 * n_frames * sum(map(math.prod, frames.values())))
    arrays = {
        path: _frames.decoded(parts, n_frames, frames[path])
        if path in frames
        else np.concatenate([np.asarray(part) for part in parts if len(part)])
        for path, parts in stored.items()
    }
    notes = [
        f"{path!r} holds JPEG frames of {' × '.join(map(str, shape))}. Each was decoded into "
        f"{math.prod(shape):,} numbers of the state."
        for path, shape in frames.items()
    ]
    return arrays, notes


def _whole(name: str, arrays: Mapping[str, np.ndarray], paths: list[str], source: str) -> Any:
    return arrays[name] if paths == [name] else joined(name, [arrays[x] for x in paths], source)


def _rows(values: np.ndarray | pd.DataFrame, rows: np.ndarray) -> Any:
    if isinstance(values, pd.DataFrame):
        return values.iloc[rows].reset_index(drop=True)
    return values[rows]


def _choices(parts: Mapping[str, np.ndarray], source: str) -> np.ndarray | pd.DataFrame:
    """Discrete actions, as named columns unless they are one plain column."""
    columns = {
        path.partition("/")[2]: as_columns(path, array, source) for path, array in parts.items()
    }
    names = action_names({path: len(own) for path, own in columns.items()})
    flat = [column for own in columns.values() for column in own]
    if names == ["action_0"]:
        return flat[0].to_numpy()
    return pd.concat(flat, axis=1, keys=names)


def _bound(table: Table, spaces: list[dict[str, Any]], action: np.ndarray) -> None:
    """Take the declared bounds of continuous actions, if they are finite and true."""
    bounds = np.array(
        [np.concatenate([np.ravel(space[side]) for space in spaces]) for side in ("low", "high")],
        float,
    )
    numbered = len(table.columns["action"]) == 1 and "action" not in table.vectors
    if np.isinf(bounds).all() or (numbered and (action == action.round()).all()):
        return
    least, greatest = action.min(0), action.max(0)
    if bounds.shape[1] != len(table.columns["action"]):
        problem = f"they are for {bounds.shape[1]} values"
    elif not np.isfinite(bounds).all():
        problem = "some are infinite"
    else:
        # Bounds in float32 may miss an action in float64 by a rounding.
        slack = 1e-6 * np.abs(bounds).max(0)
        outside = ((action < bounds[0] - slack) | (action > bounds[1] + slack)).any(1)
        if not outside.any():
            table.action_bounds = np.stack(
                [np.fmin(bounds[0], least), np.fmax(bounds[1], greatest)]
            )
            return
        problem = f"{outside.sum():,} of the logged actions lie outside them"
    table.notes.append(f"The declared bounds of the actions were not used: {problem}.")
