"""Tuples and dictionaries of arrays, laid flat. Files and simulators agree on the order and names.

A part's path is as Minari writes it: `goal`, `arm/grip`, and `_index_3` for a tuple's fourth part.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError


def in_order(paths: Iterable[str]) -> list[str]:
    """Put the parts of a space in the order of its columns.

    Args:
        paths: One for each part.

    Returns:
        Keys sorted as text, and the parts of a tuple by their numbers.
    """
    return sorted(paths, key=lambda x: re.sub(r"(?<=_index_)\d+", lambda m: m[0].zfill(9), x))


def action_names(widths: Mapping[str, int]) -> list[str]:
    """Name the columns of a discrete action.

    Args:
        widths: The values in each part, by its path, in order. A space without parts has the path
            "".

    Returns:
        A dictionary's keys, or `action_0`, `action_1` and so on if there are none.
    """
    if all(re.fullmatch(r"(_index_\d+/?)*", path) for path in widths):
        return [f"action_{i}" for i in range(sum(widths.values()))]
    names = {path.replace("_index_", "").replace("/", "."): n for path, n in widths.items()}
    return [name if n == 1 else f"{name}.{i}" for name, n in names.items() for i in range(n)]


def as_columns(name: str, array: np.ndarray, source: str) -> list[pd.Series]:
    """Split an array into columns.

    Args:
        name: The array's own.
        array: [n, ...] numbers or text.
        source: The file, for messages.

    Returns:
        One Series called `name`, or several called `name[0]`, `name[1]` and so on.

    Raises:
        InputError: If it holds anything else, or nothing.
    """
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
    """Lay the parts of a space side by side.

    Args:
        name: Of the whole, such as `observations`.
        parts: [n, ...] each.
        source: The file, for messages.

    Returns:
        [n, d] numbers; or a DataFrame if text stands among them, so that each keeps its type.

    Raises:
        InputError: If a part holds neither numbers nor text.
    """
    if all(part.dtype.kind in "biuf" for part in parts):
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
    columns = [column for part in parts for column in as_columns(name, part, source)]
    return pd.DataFrame({f"{name}[{i}]": column for i, column in enumerate(columns)})
