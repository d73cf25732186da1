"""The folder of a training run. Only the run's own progress overwrites its files.

Whatever else would be replaced, or pass for this run's, is moved to a new `earlier_N/`.
"""

import filecmp
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook._utils.files import discard_partial, replacing
from orlbook._utils.folders import holding, set_aside

POLICY_FILE = "policy.npz"
CHECKPOINT_FILE = "checkpoint.npz"
CURVES_FILE = "curves.csv"
SEARCH_FILES = ("result.json", "report.html")
LOCK = ".policy.lock"

# What tells one run from another: its recipe, and the losses that it met on its log.
_History = tuple[Mapping[str, Any], pd.DataFrame]


def member_folders(folder: Path) -> list[str]:
    """The names of those that a run of several seeds left."""
    saved = (path.parent.name for path in folder.glob(f"*/{POLICY_FILE}"))
    return sorted(name for name in saved if re.fullmatch(r"member_\d+", name))


@contextmanager
def new_run(folder: Path, *, writes: Sequence[str] = ()) -> Iterator[None]:
    """Hold the folder, cleared of an earlier run's files and of those that this one `writes`."""
    with holding(folder, LOCK):
        run = POLICY_FILE, CHECKPOINT_FILE, CURVES_FILE, *member_folders(folder)
        search = () if _improved(folder) is None else SEARCH_FILES
        set_aside(folder, dict.fromkeys([*run, *search, *writes]))
        yield


def claim_checkpoint(path: Path, *, own: bool) -> None:
    """Before a run writes there. The file is its `own` if it restored it, or wrote it."""
    discard_partial(path)
    if not own and path.is_file():
        set_aside(path.parent, [path.name])


@contextmanager
def saving_policy(folder: Path) -> Iterator[Path]:
    """Yields the file to write a policy to, which then becomes the folder's."""
    path = folder / POLICY_FILE
    try:
        with holding(folder, LOCK), replacing(path) as new:
            discard_partial(path)
            yield new
            if not (path.exists() and filecmp.cmp(path, new, shallow=False)):
                set_aside(folder, _displaced(folder, _history(new)))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error


def _displaced(folder: Path, new: _History) -> list[str]:
    def foreign(name: str) -> bool:
        return (folder / name).exists() and not _of_the_same_run(folder / name, new)

    names = [name for name in (POLICY_FILE, CHECKPOINT_FILE) if foreign(name)]
    if all(foreign(f"{name}/{POLICY_FILE}") for name in member_folders(folder)):
        names += member_folders(folder)
    if names and foreign(CURVES_FILE):  # beside nothing of another run's, it may be the user's own
        names.append(CURVES_FILE)
    if (path := folder / POLICY_FILE).exists() and POLICY_FILE not in names:
        names += [POLICY_FILE] if _history(path)[0]["steps"] >= new[0]["steps"] else []
    if (improved := _improved(folder)) is not None and (names or not improved):
        names += SEARCH_FILES
    return names


def _of_the_same_run(path: Path, policy: _History) -> bool:
    """Whether the file's curves lead up to the policy's, or go on from them."""
    info, own = policy
    try:
        recipe, curves = _history(path)
        curves = curves[curves["member"] == info["member"]]
        rows, names = min(len(curves), len(own)), [x for x in own.dropna(axis=1) if x != "score"]
        theirs, ours = (x[names].to_numpy(float)[:rows] for x in (curves, own))
    except (InputError, OSError, ValueError, KeyError):
        return False
    agree = all(recipe[x] == info[x] for x in recipe.keys() & {"algorithm", "seed", "n_seeds"})
    return agree and rows > 0 and np.allclose(theirs, ours, rtol=1e-9, atol=0, equal_nan=True)


def _history(path: Path) -> _History:
    if path.name == CURVES_FILE:
        return {}, pd.read_csv(path).rename(columns=lambda name: name.removeprefix("'"))
    kind, key = ("checkpoint", "recipe") if path.name == CHECKPOINT_FILE else ("policy", "info")
    with archive.reading(path, kind) as (header, arrays):
        return header[key], pd.DataFrame(archive.section(arrays, "curves"))


def _improved(folder: Path) -> bool | None:
    """Whether the `orlbook improve` that wrote here showed a gain. None if none wrote here."""
    try:
        return bool(json.loads((folder / SEARCH_FILES[0]).read_bytes())["improved"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
