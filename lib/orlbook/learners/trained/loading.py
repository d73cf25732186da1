"""Opening a saved policy of any version."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook.learners.algorithms.table import HEADS
from orlbook.learners.networks.heads import ActorHead, BestDrawHead, Head
from orlbook.learners.trained.folder import POLICY_FILE, member_folders
from orlbook.learners.trained.policy import TrainedPolicy, assemble
from orlbook.learners.trained.units import Units


def load_policy(path: str | PathLike[str], *, heads: Sequence[type[Head]] = ()) -> TrainedPolicy:
    """Open a saved policy. No code is loaded from the file.

    Args:
        path: The folder that `policy.save` or `orlbook train` wrote, or its `policy.npz`.
        heads: The classes of any heads of your own that it is made of.

    Returns:
        The policy, with its columns, its `info` and its `curves`.

    Raises:
        InputError: If the file is missing or damaged, or has a head of an unknown kind.
    """
    path = Path(path)
    if not (path / POLICY_FILE).exists() and (members := member_folders(path)):
        raise InputError(
            f"{path} holds a policy for each seed. Name one, as in {path / members[0]}."
        )
    return _load(path, heads)


def _load(path: Path, kinds: Sequence[type[Head]] = ()) -> TrainedPolicy:
    file = path / POLICY_FILE if path.is_dir() else path
    with archive.reading(file, "policy") as (header, arrays):
        if header["format_version"] == 1:
            units, heads = _units_of_version_1(arrays), _heads_of_version_1(header, arrays)
        else:
            units = Units.restore(header["units"], archive.section(arrays, "units"))
            known, heads = {kind.kind: kind for kind in (*HEADS, *kinds)}, []
            for i, saved in enumerate(header["heads"]):
                if saved["kind"] not in known:
                    raise InputError(
                        f"{file} has a head of the kind {saved['kind']!r}. Give its class, as in "
                        "load_policy(path, heads=[MyHead]), or upgrade orlbook."
                    )
                own = archive.section(arrays, f"head_{i}")
                heads.append(known[saved["kind"]].restore(saved["config"], own))
        if not all(x.isfinite().all() for head in heads for x in head.parameters()):
            raise ValueError("weights that are not finite")
        curves = pd.DataFrame(archive.section(arrays, "curves"))
        policy = assemble(heads, units, header["info"], curves)
        policy.source, policy._trained_on = f"the policy in {path}", arrays.get("trained_on")
        return policy.deterministic() if header["greedy"] else policy


def _heads_of_version_1(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> list[Head]:
    """It held one actor, and perhaps a chooser."""
    actor = ActorHead.of(archive.section(arrays, "actor"), header["family"])
    if choosing := archive.section(arrays, "chooser"):
        return [actor, BestDrawHead.of(choosing)]
    return [actor]


def _units_of_version_1(arrays: Mapping[str, np.ndarray]) -> Units:
    """Its columns had no names, so they are still matched by position."""
    old, none = archive.section(arrays, "units"), np.zeros(0, np.int64)

    def numbered(role: str, like: np.ndarray) -> dict[str, Any]:
        names = (f"{role}_{i}" for i in range(len(like)))
        return {"columns": [{"name": name, "kind": "number", "labels": None} for name in names]}

    states: dict[str, Any] | None = None
    encoder = {"numbers": none, "center": none, "scale": none, "gappy": none}
    if "known_states" in old:
        states, encoder["levels_0"] = {"names": ["state"]}, old["known_states"]
    elif old.keys() & {"state_center", "state_scale"}:
        center, scale = old["state_center"], old["state_scale"]
        states = numbered("state", center)
        encoder |= {"numbers": np.arange(len(center)), "center": center, "scale": scale}
    discrete = "action_labels" in old
    actions = {"names": ["action"]} if discrete else numbered("action", old["action_low"])
    header: dict[str, Any] = {"states": states, "actions": actions, "masks": []}
    return Units.restore(header, old | archive.nest(encoder=encoder))
