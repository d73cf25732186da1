"""The saved log: an npz archive of the log's arrays and a JSON header. Nothing is pickled."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from orlbook._errors import InputError
from orlbook._files import replacing

FORMAT_VERSION = 1
HEADER = "orlbook_log"
LABELS = ("state_labels", "action_labels", "episode_labels")


def write(path: Path, arrays: Mapping[str, np.ndarray], notes: Sequence[str]) -> None:
    if path.suffix != ".npz":
        raise InputError(f"{path}: a log is saved as .npz. For other formats use `to_frame()`.")
    header = json.dumps({"format_version": FORMAT_VERSION, "notes": list(notes)})
    plain = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
    with replacing(path) as temporary:
        np.savez_compressed(temporary, allow_pickle=False, **plain, **{HEADER: np.array(header)})


def fields(archive: Mapping[str, np.ndarray], source: str) -> dict[str, Any]:
    """The arguments of `Log` held in a saved archive."""
    header = json.loads(archive[HEADER].item())
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{source} has log format {header['format_version']}, and this orlbook reads up to "
            f"{FORMAT_VERSION}. Upgrade orlbook."
        )
    arrays = {
        name: archive[name] if name in LABELS else torch.as_tensor(archive[name])
        for name in archive
        if name != HEADER
    }
    return {**arrays, "source": source, "notes": tuple(header["notes"])}
