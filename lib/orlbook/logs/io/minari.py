"""Minari data sets: episodes with one more observation than actions, and their declared spaces."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.io.array_table import check_arrays, from_arrays
from orlbook.logs.io.nested import action_names, as_columns, in_order, joined
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table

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
    frames = {path: shape for path in states if (shape := frame_shape(stored[path][0]))}
    n_frames = n_rows + len(episodes)
    check_size(source, values=2 * n_frames * sum(map(math.prod, frames.values())))
    arrays = {
        path: decoded(parts, n_frames, frames[path])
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


_COLUMNS = ["observations", "actions", "rewards", "terminations", "truncations"]


def files_in(folder: Path) -> dict[int, Path]:
    """Find the episodes' files.

    Args:
        folder: A data set's `data`.

    Returns:
        Each by its episode's number. Empty for any other folder.
    """
    files = (path for kind in ("arrow", "parquet") for path in folder.glob(f"*/part-0.{kind}"))
    return {int(path.parent.name): path for path in files if path.parent.name.isdecimal()}


def read_episodes(files: Mapping[int, Path], metadata: Mapping[str, Any], source: str) -> Episodes:
    """Read the episodes.

    Args:
        files: From `files_in`.
        metadata: The data set's, which tells a tuple from a dictionary with digits for keys.
        source: The folder, for messages.

    Returns:
        Arrays under the paths that the HDF5 storage gives them.

    Raises:
        InputError: If a file is damaged, or they are too large together.
    """
    import pyarrow as pa
    import pyarrow.dataset

    paths = {
        path.replace("/_index_", "/"): path
        for name in ("observations", "actions")
        for path in declared(metadata, name)
    }
    if not paths:
        raise InputError(f"{source}: there is no metadata.json to declare the episodes' spaces.")
    rows = values = 0
    episodes: Episodes = {}
    try:
        opened = {}
        for number, path in files.items():
            opened[number] = data = pyarrow.dataset.dataset(path, format=path.suffix[1:])
            rows += (n := data.count_rows())
            values += n * sum(_width(data.schema.field(name).type) for name in _COLUMNS)
        check_size(source, rows=rows - len(files), values=values)
        for number, data in opened.items():
            path, table = files[number], data.to_table(columns=_COLUMNS)
            table.validate(full=True)
            episodes[number] = {
                paths.get(part, part): array
                for name in _COLUMNS
                for part, array in _arrays(name, table[name][: len(table) - (name != _COLUMNS[0])])
            }
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return episodes


def _width(kind: Any) -> int:
    return getattr(kind, "list_size", 1) * (sum(_width(x.type) for x in _fields(kind)) or 1)


def _fields(kind: Any) -> list[Any]:
    return [kind.field(i) for i in range(kind.num_fields)]


def _arrays(path: str, column: Any) -> Iterator[tuple[str, np.ndarray]]:
    import pyarrow as pa

    if pa.types.is_struct(column.type):
        for field, part in zip(_fields(column.type), column.flatten(), strict=True):
            yield from _arrays(f"{path}/{field.name}", part)
    elif pa.types.is_fixed_size_list(column.type):
        values = column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
        yield path, values.reshape(len(column), column.type.list_size)
    else:
        yield path, column.to_numpy()


def frame_shape(stored: Any) -> tuple[int, ...] | None:
    """Look at the first row of an array, for the header of a JPEG file.

    Args:
        stored: An episode's array, unread.

    Returns:
        The shape of a decoded frame, or None if these are not JPEG files.

    Raises:
        ValueError: If the header is broken, or claims more pixels than Pillow will decode.
    """
    as_bytes = stored.dtype == np.uint8 and len(stored.shape) == 2
    if not stored.size or not (as_bytes or (stored.dtype == object and len(stored.shape) == 1)):
        return None
    first = b"" if isinstance(stored[0], str) else bytes(stored[0])
    if not (first.startswith(b"\xff\xd8\xff") and first.endswith(b"\xff\xd9")):
        return None
    return _shape(_opened(first))


def decoded(episodes: Iterable[Any], n_frames: int, shape: tuple[int, ...]) -> np.ndarray:
    """Decode frames.

    Args:
        episodes: Each one's JPEG files.
        n_frames: How many there are in all.
        shape: Of each, from `frame_shape`.

    Returns:
        [n_frames, values in a frame], as bytes.

    Raises:
        ValueError: If a frame has another shape.
        OSError: If one cannot be decoded.
    """
    frames = np.empty((n_frames, math.prod(shape)), np.uint8)
    for i, file in enumerate(file for stored in episodes for file in np.asarray(stored)):
        if _shape(image := _opened(bytes(file))) != shape:
            raise ValueError(f"JPEG frame {i} has the shape {_shape(image)}, the first {shape}")
        frames[i] = np.asarray(image).ravel()
    return frames


def _opened(file: bytes) -> Any:
    from PIL import Image

    try:
        return Image.open(io.BytesIO(file), formats=["JPEG"])
    except Image.UnidentifiedImageError as error:
        raise ValueError("a JPEG frame cannot be decoded") from error
    except Image.DecompressionBombError as error:
        raise ValueError(error) from error


def _shape(image: Any) -> tuple[int, ...]:
    return image.height, image.width, len(image.getbands())
