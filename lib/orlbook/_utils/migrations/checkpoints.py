"""Older checkpoints.

Format 3 names the settings that a run left at their defaults, so that a default can change with no
entry here. An older run also keeps its `origin`, which says how its log was read when it began.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

VERSION = 3

# What format 1 had, as a default or as a fixed value. An older recipe may lack these settings.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "awac": {"min_weight": 0.0, "max_weight": 100.0},
    "bear": {"cloning_weight": 0.0, "mmd_threshold": 0.05, "above_floor": False},
    "mopo": {"penalty": 1.0},
}


def upgrade(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    if header["format_version"] >= 3:
        return
    recipe = header["recipe"]
    former = {"layer_norm": False} if "hidden_sizes" in recipe else {}
    former |= _FORMER_DEFAULTS.get(recipe["algorithm"], {})
    soft_actor_critic = {"cloning_weight": 0.0} if "entropy_weight" in recipe else {}
    pairs = (former | soft_actor_critic).items()
    header["defaults"] = [name for name, x in pairs if recipe.setdefault(name, x) == x]
    header["origin"] = {"unconstrained": header["format_version"] == 1 or header["unconstrained"]}
    header.setdefault("diverged", [])


def log_as_first_read(log: Any, origin: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """The log as a run from that origin saw it, and the options that fit its `Units` again.

    Format 1 read neither masks nor declared bounds. Formats 1 and 2 left a network's inputs and
    actions in the table's own order, unless the log had something that format 1 could not hold.
    Neither clipped wild cells, nor left out ids.
    """
    if origin is None:
        return log, {}
    if origin["unconstrained"]:
        if log.masks:
            warnings.warn(
                f"This run was begun without the masks of {log.source}, and goes on without them. "
                "To train within them, start in another folder.",
                stacklevel=4,
            )
        log = replace(log, masks=(), allowed=None, next_allowed=None, action_bounds=None)
    gaps = log.state is not None and bool(log.state.isnan().any())
    several = log.discrete_actions and len(log.action_space.columns) > 1
    mixed = log.state_space is not None and log.state_space.is_mixed
    return log, {"canonical": bool(log.masks or gaps or several or mixed), "screen": False}
