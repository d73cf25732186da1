"""Tuples and dictionaries of arrays, laid flat. Files and simulators agree on the order and names.

A part's path is as Minari writes it: `goal`, `arm/grip`, and `_index_3` for a tuple's fourth part.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError


def in_order(paths: Iterable[str]) -> list[str]:
    """The order of a space's columns: keys sorted as text, and a tuple's parts by their numbers."""
    return sorted(paths, key=lambda x: re.sub(r"(?<=_index_)\d+", lambda m: m[0].zfill(9), x))


def action_names(widths: Mapping[str, int]) -> list[str]:
    """Name a discrete action's columns by a dictionary's keys, or else `action_0` and so on.

    `widths` counts the values in each part, by its path. A space without parts has the path "".
    """
    if all(re.fullmatch(r"(_index_\d+/?)*", path) for path in widths):
        return [f"action_{i}" for i in range(sum(widths.values()))]
    names = {path.replace("_index_", "").replace("/", "."): n for path, n in widths.items()}
    return [name if n == 1 else f"{name}.{i}" for name, n in names.items() for i in range(n)]


def as_columns(name: str, array: np.ndarray, source: str) -> list[pd.Series]:
    """[n, ...] numbers or text, as one Series called `name`, or several from `name[0]` on."""
    flat = array.reshape(len(array), -1)
    if not flat.size:
        raise InputError(f"{source}: the rows of {name!r} are empty.")
    if flat.dtype.kind in "cV" or not np.isscalar(flat[0, 0]):
        raise InputError(
            f"{source}: {name!r} holds records, complex numbers or rows of varying length. "
            "Each step needs the same count of plain numbers, or text."
        )
    if isinstance(flat[0, 0], bytes):
        flat = np.char.decode(flat.astype(bytes), "utf-8")
    flat = flat.astype(flat.dtype.newbyteorder("="), copy=False)
    if flat.shape[1] == 1:
        return [pd.Series(flat[:, 0], name=name)]
    return [pd.Series(flat[:, i], name=f"{name}[{i}]") for i in range(flat.shape[1])]


def joined(name: str, parts: list[np.ndarray], source: str) -> np.ndarray | pd.DataFrame:
    """Parts side by side: [n, d] numbers, or a DataFrame if text stands among them."""
    if all(part.dtype.kind in "biuf" for part in parts):
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
    columns = [column for part in parts for column in as_columns(name, part, source)]
    return pd.DataFrame({f"{name}[{i}]": column for i, column in enumerate(columns)})
