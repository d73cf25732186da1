"""Which actions could be taken in a row."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.logs.labels import FLAGS, positions


@dataclass(frozen=True)
class Mask:
    """A column of a table that says, row by row, whether one action could be taken.

    Attributes:
        action: That action's own label or number.
        name: The table's header, such as `allowed_call` or `has_phone`.
        column: Of several action columns, the one that holds `action`.
    """

    action: Any
    name: str
    _: KW_ONLY
    column: int = 0


def mask_flags(values: Any, name: str, reader: str) -> np.ndarray:
    """[n] booleans from a user's column."""
    flags = pd.Series(values, dtype=object).astype(str).str.strip().str.lower().map(FLAGS)
    if flags.isna().any():
        raise InputError(
            f"{reader} takes true or false in {name!r}, and was given "
            f"{list(values)[int(flags.isna().argmax())]!r}."
        )
    return flags.to_numpy(bool, copy=True)


def governed(masks: Sequence[Mask], actions: np.ndarray) -> Tensor:
    """[m, A], the actions that each mask can forbid. `actions` are [A] or [A, k] own values."""
    columns = actions.reshape(len(actions), -1).T
    rows = [positions(columns[x.column], np.array([x.action], dtype=object)) == 0 for x in masks]
    return torch.as_tensor(np.array(rows, bool).reshape(len(masks), len(actions)))


def permitted(allowed: Tensor, governs: Tensor) -> Tensor:
    """[..., A], from [..., m] flags and the result of `governed`."""
    return (allowed == 0).float() @ governs.to(allowed.device, torch.float32) == 0
