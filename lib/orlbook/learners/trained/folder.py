"""The folder of a saved policy. Its files describe one run, and another's are set aside whole."""

import filecmp
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook._utils.folders import holding, move, new_earlier_folder, notice

POLICY_FILE = "policy.npz"
CHECKPOINT_FILE = "checkpoint.npz"
CURVES_FILE = "curves.csv"
SEARCH_FILES = ("result.json", "report.html")
_MEMBER = re.compile(r"member_\d+")


class History(NamedTuple):
    """What tells one run from another: its recipe, and the losses that it met on its log."""

    recipe: Mapping[str, Any]
    curves: pd.DataFrame


def holding_policy_folder(folder: Path) -> AbstractContextManager[None]:
    return holding(folder, ".policy.lock")


def member_folders(folder: Path) -> list[str]:
    """The names of those that a run of several seeds left."""
    saved = (path.parent.name for path in folder.glob(f"*/{POLICY_FILE}"))
    return sorted(name for name in saved if _MEMBER.fullmatch(name))


def clear_policy_folder(folder: Path, *, for_search: bool = False) -> None:
    """Set aside whatever an earlier run or search left, for one that starts from nothing."""
    names = [POLICY_FILE, CHECKPOINT_FILE, CURVES_FILE, *member_folders(folder)]
    searched = for_search or _search(folder) is not None
    _set_aside(folder, [*names, *(SEARCH_FILES if searched else ())])


def make_room(folder: Path, new_file: Path, new: History) -> None:
    """Set aside what does not belong beside the policy in `new_file`, or what it would destroy."""

    def foreign(name: str, read: Callable[[Path], History]) -> bool:
        return (folder / name).exists() and not _of_the_same_run(folder / name, read, new)

    old_file, leaving = folder / POLICY_FILE, []
    replaced = old_file.exists() and not filecmp.cmp(old_file, new_file, shallow=False)
    if replaced:
        steps = None if foreign(POLICY_FILE, _of_policy) else _of_policy(old_file).recipe["steps"]
        if steps is not None and steps < new.recipe["steps"]:
            notice(f"{old_file} held this run at step {steps:,}, and is replaced.")
        else:
            leaving.append(POLICY_FILE)
    members, other_curves = member_folders(folder), foreign(CURVES_FILE, _of_curves)
    if foreign(CHECKPOINT_FILE, _of_checkpoint):
        leaving += [CHECKPOINT_FILE, *members]
    elif other_curves and all(foreign(f"{name}/{POLICY_FILE}", _of_policy) for name in members):
        leaving += members
    if other_curves and leaving:
        leaving.append(CURVES_FILE)
    elif other_curves:  # Beside nothing of another run's, it may be the user's own file.
        notice(f"{folder / CURVES_FILE} does not hold this policy's curves. It is left as it is.")
    if (improved := _search(folder)) is not None and (replaced or not improved):
        leaving += SEARCH_FILES
    _set_aside(folder, leaving)


def _set_aside(folder: Path, names: Sequence[str]) -> None:
    if names := [name for name in names if (folder / name).exists()]:
        earlier = new_earlier_folder(folder)
        move(names, folder, earlier)
        notice(f"{folder} held earlier results. Moved {', '.join(names)} to {earlier}.")


def _of_the_same_run(path: Path, read: Callable[[Path], History], policy: History) -> bool:
    """Whether the file's curves lead up to the policy's, or go on from them."""
    try:
        recipe, curves = read(path)
        curves = curves[curves["member"] == policy.recipe["member"]]
        rows = min(len(curves), len(policy.curves))
        names = [name for name in policy.curves.dropna(axis=1) if name != "score"]
        theirs, ours = (x[names].to_numpy(float)[:rows] for x in (curves, policy.curves))
    except (InputError, OSError, ValueError, KeyError):
        return False
    shared = recipe.keys() & policy.recipe.keys() & {"algorithm", "seed", "n_seeds"}
    agree = all(recipe[name] == policy.recipe[name] for name in shared)
    return agree and rows > 0 and np.allclose(theirs, ours, rtol=1e-9, atol=0, equal_nan=True)


def _of_policy(path: Path) -> History:
    with archive.reading(path, "policy") as (header, arrays):
        return History(header["info"], pd.DataFrame(archive.section(arrays, "curves")))


def _of_checkpoint(path: Path) -> History:
    with archive.reading(path, "checkpoint") as (header, arrays):
        return History(header["recipe"], pd.DataFrame(archive.section(arrays, "curves")))


def _of_curves(path: Path) -> History:
    return History({}, pd.read_csv(path))


def _search(folder: Path) -> bool | None:
    """Whether the `orlbook improve` that wrote here showed a gain. None if none wrote here."""
    try:
        return bool(json.loads((folder / SEARCH_FILES[0]).read_bytes())["improved"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
