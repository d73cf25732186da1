"""Older policies."""

from typing import Any

import numpy as np

VERSION = 3


def upgrade(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    pass
