"""Older logs.

Version 1 lacked the names of columns, masks and action bounds, and its notes named flags. Version 2
held no table: each column of the state listed its distinct cells, and the value held for each.
"""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

VERSION = 3


def upgrade(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    if header["format_version"] < 2:
        header |= {"state_columns": None, "action_columns": None, "masks": []}
        flag = re.compile(r"--column (\w+)=(.*)\.$")
        header["notes"] = [flag.sub(r'columns={"\1": "\2"}.', note) for note in header["notes"]]
    if header["format_version"] < 3:
        _rebuild_table(header, arrays)
        for name in "state_columns", "action_columns":
            upgrade_columns(header[name])


def upgrade_columns(columns: list[dict[str, Any]] | None) -> None:
    """The columns of a log or a policy of version 2 kept their decimal mark under `written`."""
    for column in columns or ():
        column.setdefault("decimal", column.pop("written", {}).get("decimal"))


def _rebuild_table(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    columns = [*enumerate(header["state_columns"] or ())]
    if not (columns := [(i, x) for i, x in columns if x.get("written", {}).get("cells")]):
        return
    used: dict[str, list[str]] = {"state": [], "next_state": []}
    for j, (role, (i, column)) in enumerate((role, x) for role in used for x in columns):
        held = pd.Series(arrays[role].reshape(len(arrays[role]), -1)[:, i])
        if column["labels"] is not None:
            held = pd.Series(column["labels"], dtype=object).reindex(held).reset_index(drop=True)
        arrays[f"table/{j}"] = _stored_cells(_own_cells(held, column["written"]))
        used[role].append(role.removesuffix("state") + column["name"])
    rows = arrays["table/positions"] = arrays["table/index"] = np.arange(len(arrays["state"]))
    names = used["state"] + used["next_state"]
    header["table"] = {"names": names, "used": used, "n_rows": len(rows), "ordered": False}


def _own_cells(held: pd.Series, written: Mapping[str, Any]) -> pd.Series:
    cells = _listed_cells(written["cells"])
    if written["values"] is None:
        with suppress(ValueError, TypeError):
            return held.astype(cells.dtype)
        return held.infer_objects()
    values = pd.Series(written["values"], dtype=object)
    places = pd.Index(values.where(values.notna(), np.nan)).get_indexer(pd.Index(held, object))
    return cells.reindex(places).reset_index(drop=True)


def _listed_cells(item: Mapping[str, Any]) -> pd.Series:
    if "codes" in item:
        categories = pd.Index(_listed_cells(item["of"]))
        return pd.Series(pd.Categorical.from_codes(item["codes"], categories, item["ordered"]))
    cells = pd.Series(item["cells"], dtype=item.get("dtype", object))
    return cells.dt.tz_localize("UTC").dt.tz_convert(item["zone"]) if "zone" in item else cells


def _stored_cells(cells: pd.Series) -> np.ndarray:
    if cells.dtype == object:
        return cells.to_numpy()
    cells.to_frame("x").to_feather(data := io.BytesIO(), compression="uncompressed")
    return np.frombuffer(data.getvalue(), np.uint8)
