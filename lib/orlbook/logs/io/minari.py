"""Minari data sets: episodes with one more observation than actions, and their declared spaces.

`minari` opens a folder that declares its spaces. Without them it would make the simulator, and so
run whatever code the metadata name. Those, and lone or gzipped files, are read as plain HDF5.
"""

import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.io.arrays import check_arrays, from_arrays, open_hdf5
from orlbook.logs.io.nested import action_names, as_columns, in_order, joined
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table

Episodes = dict[int, dict[str, Any]]
_FILE = "main_data.hdf5"
_SPACES = {"observations": "observation_space", "actions": "action_space"}
_FLAGS = ("terminations", "truncations", "terminals", "timeouts")


def data_folder(path: Path) -> Path | None:
    """Where a data set keeps its episodes, if `path` is one or is that place."""
    signs = (f"{_FILE}*", "[0-9]*/part-0.arrow", "[0-9]*/metadata.json")
    return next((x for x in (path / "data", path) for sign in signs if any(x.glob(sign))), None)


def metadata_in(folder: Path) -> dict[str, Any]:
    """The entries of a data folder's `metadata.json`, or none if there is no such file."""
    if not (path := folder / "metadata.json").is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def episodes_among(arrays: Mapping[str, Any]) -> Episodes:
    """Arrays with paths such as `episode_3/observations/goal`, by episode and the rest."""
    episodes: Episodes = {}
    for path, array in arrays.items():
        if match := re.fullmatch(r"episode_(\d+)/(.+)", path):
            episodes.setdefault(int(match[1]), {})[match[2]] = array
    return episodes


def read(path: Path, schema: Schema) -> Table:
    """A data set's folder, or an HDF5 file of episodes."""
    if path.is_dir():
        folder = data_folder(path) or path
        metadata, files = metadata_in(folder), sorted(folder.glob(f"{_FILE}*"))
        complete = {*_SPACES.values(), "data_format", "total_steps"} <= metadata.keys()
        if complete and (not files or files[0].name == _FILE):
            spaces = _declared(metadata, str(path))
            return _to_table(_through_minari(folder, metadata, spaces), spaces, schema, str(path))
        if not files:
            raise InputError(
                f"{folder}: there is no metadata.json to declare the episodes' spaces."
            )
        path = files[0]
    with open_hdf5(path) as (arrays, attributes):
        # Other writers use this layout too, and their metadata mean something else.
        metadata = attributes | metadata_in(path.parent) if path.name.startswith(_FILE) else {}
        episodes = episodes_among(arrays)
        if (total := metadata.get("total_episodes", len(episodes))) != len(episodes):
            raise InputError(
                f"{path} is damaged: it holds {len(episodes)} of its {total} episodes."
            )
        return _to_table(episodes, _declared(metadata, str(path)), schema, str(path))


def _declared(metadata: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The Gymnasium space of each part, by its path."""
    from minari.serialization import deserialize_space

    try:
        spaces = {
            x: deserialize_space(metadata[key]) for x, key in _SPACES.items() if key in metadata
        }
    except (ValueError, TypeError, LookupError, AssertionError, NotImplementedError) as error:
        raise InputError(f"{source}: the spaces in its metadata are damaged: {error}") from error
    return {path: x for name, space in spaces.items() for path, x in _parts(name, space)}


def _parts(path: str, whole: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a space or of its values, under the paths that the HDF5 storage gives them."""
    inner = getattr(whole, "spaces", whole)
    if isinstance(inner, tuple):
        inner = {f"_index_{i}": part for i, part in enumerate(inner)}
    if not isinstance(inner, Mapping):
        yield path, whole
        return
    for key, part in inner.items():
        yield from _parts(f"{path}/{key}", part)


def _through_minari(
    folder: Path, metadata: Mapping[str, Any], spaces: Mapping[str, Any]
) -> Episodes:
    from gymnasium.spaces import Box, Dict, Space, Tuple
    from minari.dataset.minari_storage import MinariStorage

    def undecoded(space: Any) -> Any:
        """Minari would hand a frame to any of Pillow's decoders, some of which start programs."""
        if isinstance(space, Dict):
            return Dict({key: undecoded(part) for key, part in space.items()})
        if isinstance(space, Tuple):
            return Tuple(map(undecoded, space))
        return Space() if isinstance(space, Box) and space.dtype == np.uint8 else space

    # Observations are held twice, as states and as next states.
    width = sum(
        math.prod(x.shape or ()) * (1 + path.startswith("obs")) for path, x in spaces.items()
    )
    check_size(str(folder), rows=metadata["total_steps"], values=metadata["total_steps"] * width)
    try:
        store = MinariStorage.read(folder)
        store = type(store)(folder, undecoded(store.observation_space), store.action_space)
        names = (*_SPACES, "rewards", *_FLAGS[:2])
        return {
            int(episode["id"]): {
                path: _array(x, spaces.get(path))
                for name in names
                for path, x in _parts(name, episode[name])
            }
            for episode in store.get_episodes(range(store.total_episodes))
        }
    except AssertionError as error:
        raise ValueError("its episodes do not have their declared spaces") from error


def _array(values: Any, space: Any) -> np.ndarray:
    """Arrow gives text, and what is not decoded, as lists."""
    if space is None or not isinstance(values, list):
        return np.asarray(values)
    return np.array(values, object if isinstance(values[0], bytes) else space.dtype)


def _to_table(episodes: Episodes, spaces: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """Without declared spaces, actions are discrete if they are held as integers."""
    episodes = dict(sorted(episodes.items()))
    paths = in_order({path for episode in episodes.values() for path in episode})
    states, actions = ([x for x in paths if x.split("/")[0] == name] or [name] for name in _SPACES)
    others = ["rewards", *(name for name in _FLAGS if name in paths)]
    lengths = _lengths(episodes, states, actions + others, source)
    stored = {path: [x[path] for x in episodes.values()] for path in states + actions + others}
    held = [array for path in (*states, *stored) for array in stored[path]]
    check_arrays(source, held, int(lengths.sum()))
    arrays = {path: _concatenated(parts, source) for path, parts in stored.items()}

    seen = _whole("observations", arrays, states, source)
    now = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    rows = {name: arrays[name] for name in others} | {"episode": np.repeat([*episodes], lengths)}
    rows["observations"] = seen.take(now, axis=0)
    rows["next_observations"] = seen.take(now + 1, axis=0)
    boxes = [spaces[x] for x in actions if hasattr(spaces.get(x), "low")]
    amounts = [
        hasattr(spaces[x], "low") if x in spaces else arrays[x].dtype.kind == "f" for x in actions
    ]
    rows["actions"] = (_whole if any(amounts) else _choices)("actions", arrays, actions, source)
    del arrays, seen

    table = from_arrays(rows, schema, source)
    if not any(amounts):
        table.vectors.discard("action")
        if isinstance(rows["actions"], pd.DataFrame):
            table.named.add("action")
        if len(parts := table.columns["action"]) > 1:
            table.kinds |= {str(part.name): "label" for part in parts}
    elif not all(amounts):
        table.notes.append(
            "The actions have discrete and continuous parts. All count as continuous."
        )
    elif len(boxes) == len(actions):
        _bound(table, boxes, np.asarray(rows["actions"]).reshape(len(now), -1))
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


def _concatenated(parts: list[Any], source: str) -> np.ndarray:
    """One path's values over all episodes. JPEG files are decoded, each into one row of bytes."""
    from PIL import Image

    parts = [np.asarray(part) for part in parts if len(part)]
    first = parts[0][0]
    data = bytes(first) if isinstance(first, bytes | np.ndarray) else b""
    if not (data.startswith(b"\xff\xd8\xff") and data.endswith(b"\xff\xd9")):
        return np.concatenate(parts)
    frames, size = [], None
    try:
        for i, file in enumerate(file for part in parts for file in part):
            image = Image.open(io.BytesIO(bytes(file)), formats=["JPEG"])
            if (size := size or image.size) != image.size:
                raise ValueError(f"JPEG frame {i} has the size {image.size}, the first {size}")
            n_values = math.prod(size) * len(image.getbands())
            check_size(source, values=2 * n_values * sum(map(len, parts)))
            frames.append(np.asarray(image).ravel())
    except (Image.UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise ValueError("a JPEG frame cannot be decoded") from error
    return np.stack(frames)


def _whole(name: str, arrays: Mapping[str, np.ndarray], paths: list[str], source: str) -> Any:
    return arrays[name] if paths == [name] else joined(name, [arrays[x] for x in paths], source)


def _choices(name: str, arrays: Mapping[str, np.ndarray], paths: list[str], source: str) -> Any:
    """Discrete actions, as named columns unless they are one plain column."""
    columns = {x[len(name) + 1 :]: as_columns(x, arrays[x], source) for x in paths}
    names = action_names({path: len(own) for path, own in columns.items()})
    flat = [column for own in columns.values() for column in own]
    return flat[0].to_numpy() if names == ["action_0"] else pd.concat(flat, axis=1, keys=names)


def _bound(table: Table, boxes: list[Any], action: np.ndarray) -> None:
    """Take the declared bounds of continuous actions, if they are finite and true."""
    bounds = np.hstack([(box.low.ravel(), box.high.ravel()) for box in boxes], dtype=float)
    numbered = len(table.columns["action"]) == 1 and "action" not in table.vectors
    if np.isinf(bounds).all() or (numbered and (action == action.round()).all()):
        return
    if bounds.shape[1] != len(table.columns["action"]):
        problem = f"they are for {bounds.shape[1]} values"
    elif not np.isfinite(bounds).all():
        problem = "some are infinite"
    else:
        # Bounds in float32 may miss an action in float64 by a rounding.
        slack = 1e-6 * np.abs(bounds).max(0)
        outside = ((action < bounds[0] - slack) | (action > bounds[1] + slack)).any(1)
        if not outside.any():
            low, high = np.fmin(bounds[0], action.min(0)), np.fmax(bounds[1], action.max(0))
            table.action_bounds = np.stack([low, high])
            return
        problem = f"{outside.sum():,} of the logged actions lie outside them"
    table.notes.append(f"The declared bounds of the actions were not used: {problem}.")
