"""HDF5 files: flat arrays, a dump of d3rlpy 2, or Minari's episodes."""

from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError
from orlbook.logs.io import minari
from orlbook.logs.io.arrays import check_arrays, from_arrays, open_hdf5
from orlbook.logs.io.nested import joined
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table


def read(path: Path, schema: Schema) -> Table:
    with open_hdf5(path) as (arrays, _):
        if not minari.episodes_among(arrays):
            reader = _from_dump if _is_dump(arrays) else from_arrays
            return reader(arrays, schema, str(path))
    return minari.read(path, schema)


def _is_dump(arrays: Mapping[str, Any]) -> bool:
    scalars = {name for name in ("num_episodes", "terminated_0") if name in arrays}
    return "rewards_0" in arrays and any(arrays[name].shape == () for name in scalars)


def _from_dump(arrays: Mapping[str, Any], schema: Schema, source: str) -> Table:
    """In d3rlpy's dump, `rewards_3` is episode 3's, and `observations_3_1` a tuple's part."""
    n_episodes = sum(name.startswith("rewards_") and name[8:].isdecimal() for name in arrays)
    if "num_episodes" in arrays and (n := np.asarray(arrays["num_episodes"]).item()) != n_episodes:
        raise InputError(f"{source} is damaged: it holds {n_episodes:,} of its {n:,} episodes.")
    tuple_parts = takewhile(lambda j: f"observations_0_{j}" in arrays, count())
    states = [f"observations_{{}}_{j}" for j in tuple_parts] or ["observations_{}"]
    steps = [*states, "actions_{}", "rewards_{}"]
    names = {x: [x.format(i) for i in range(n_episodes)] for x in (*steps, "terminated_{}")}
    if missing := [name for group in names.values() for name in group if name not in arrays]:
        raise InputError(f"{source} is damaged: there is no array {missing[0]!r}.")
    lengths = np.array([arrays[name].shape[0] for name in names["rewards_{}"]])
    check_arrays(source, [arrays[name] for x in steps for name in names[x]], int(lengths.sum()))
    for pattern in steps:
        for name, length in zip(names[pattern], lengths, strict=True):
            if arrays[name].shape[:1] != (length,):
                raise InputError(f"{source} is damaged: {name!r} does not have {length:,} rows.")

    *parts, action, reward = (np.concatenate([arrays[name] for name in names[x]]) for x in steps)
    episode = np.repeat(np.arange(n_episodes), lengths)
    ended = np.array([np.asarray(arrays[name]).item() for name in names["terminated_{}"]])
    # The file does not say whether actions are discrete. d3rlpy, too, goes by their values.
    numbered = action.size == len(action) and ((action >= 0) & (action == action.round())).all()
    rows = {
        "episode": episode,
        "observations": joined("observations", parts, source) if parts[1:] else parts[0],
        "actions": action,
        "rewards": reward,
        "terminated": ended[episode] * (np.diff(episode, append=-1) != 0),
        "discrete_action": np.array(numbered),
    }
    return from_arrays(rows, schema, source)
