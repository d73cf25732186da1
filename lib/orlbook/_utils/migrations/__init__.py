"""Older files, brought up to today's format as they are opened. No other code knows of them."""

from typing import Any

import numpy as np

from orlbook._utils.migrations import checkpoints, logs, policies

_UPGRADES = {"log": logs.upgrade, "policy": policies.upgrade, "checkpoint": checkpoints.upgrade}


def upgrade(kind: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Rewrite an archive's contents in place."""
    _UPGRADES[kind](header, arrays)
