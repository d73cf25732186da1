"""The saved log. Version 1 lacked the names of columns, masks and action bounds."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook.logs.masks import Mask
from orlbook.logs.space import columns_from_json, columns_to_json

_LABELS = ("state_labels", "action_labels", "episode_labels")
_COLUMNS = ("state_columns", "action_columns")


def write(path: Path, fields: Mapping[str, Any]) -> None:
    """`fields` are the arguments of `Log`."""
    if path.suffix != ".npz":
        raise InputError(f"{path}: a log is saved as .npz. For other formats use `to_frame()`.")
    header = {name: columns_to_json(fields[name], cells=True) for name in _COLUMNS}
    header |= {"masks": [asdict(mask) for mask in fields["masks"]], "notes": list(fields["notes"])}
    arrays = {name: x for name, x in fields.items() if isinstance(x, torch.Tensor | np.ndarray)}
    archive.write(path, "log", header, arrays, compress=True)


def fields(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of `Log` that a saved archive holds."""
    for role in "state", "next_state", "action":
        labels = arrays.get(f"{role.removeprefix('next_')}_labels")
        if labels is not None and not 0 <= arrays[role].min() <= arrays[role].max() < len(labels):
            raise ValueError(f"a {role} has no label")
    return {
        **{name: x if name in _LABELS else torch.as_tensor(x) for name, x in arrays.items()},
        **{name: columns_from_json(header.get(name)) for name in _COLUMNS},
        "masks": tuple(Mask(**mask) for mask in header.get("masks", ())),
        "notes": tuple(header["notes"]),
    }
