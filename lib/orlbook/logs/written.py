"""How the user's own table wrote a column of the state, where the log holds it otherwise."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from orlbook.logs.labels import positions


@dataclass(frozen=True, eq=False, kw_only=True)
class Written:
    """What it takes to read such a table's cells again, and to give them back.

    Attributes:
        decimal: The mark with which its text was read.
        is_text: Whether it wrote numbers as text that is no plain number, such as 10%.
        cells: Its distinct cells, in its own type. Empty if that type is all that differs.
        values: What the log holds for each of `cells`.
    """

    decimal: str | None = None
    is_text: bool = False
    cells: pd.Series | None = None
    values: np.ndarray | None = None

    def restored(self, held: pd.Series) -> pd.Series:
        """The table's own cells. If it never had these values, as in a simulation, they stay."""
        if self.cells is None:
            return held
        if self.values is None:
            with suppress(ValueError, TypeError), np.errstate(invalid="ignore"):
                if (cast := held.astype(self.cells.dtype)).astype(float).equals(held.astype(float)):
                    return cast
            return held
        places, gaps = positions(held.to_numpy(), self.values), held.isna().to_numpy()
        if (places[~gaps] < 0).any():
            return held
        places[gaps] = np.append(np.flatnonzero(pd.isna(self.values)), -1)[0]
        return self.cells.reindex(places).set_axis(held.index)

    def to_json(self, *, cells: bool) -> dict[str, Any]:
        """Without `cells`, which a policy does not need, it holds none of the table's data."""
        item: dict[str, Any] = {"decimal": self.decimal, "is_text": self.is_text}
        if cells and self.cells is not None:
            item |= {"cells": _listed(self.cells), "values": self.values}
        return item

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> "Written":
        cells, values = item.get("cells"), item.get("values")
        return cls(
            decimal=item.get("decimal"),
            is_text=item.get("is_text", False),
            cells=None if cells is None else _series(cells),
            values=None if values is None else np.array(values, object),
        )


def _listed(cells: pd.Series) -> dict[str, Any]:
    """What is no number, text, datetime or duration comes back as its text."""
    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _listed(pd.Series(dtype.categories))
        return {"codes": cells.cat.codes.tolist(), "of": categories, "ordered": dtype.ordered}
    if cells.dtype == object:
        return {"cells": [np.nan if x is pd.NA or x is pd.NaT else x for x in cells]}
    listed = {"cells": cells.astype(object).where(cells.notna(), None).tolist()}
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = str(dtype.tz) if isinstance(dtype.tz, ZoneInfo | timezone) else "UTC"
        return _listed(cells.dt.tz_convert(None)) | {"zone": zone}
    timed = isinstance(dtype, np.dtype) and dtype.kind in "mM"
    plain = timed or dtype.kind in "biuf" or dtype.type is str
    return listed | ({"dtype": str(dtype)} if plain else {})


def _series(item: Mapping[str, Any]) -> pd.Series:
    if "codes" in item:
        categories = pd.Index(_series(item["of"]))
        return pd.Series(pd.Categorical.from_codes(item["codes"], categories, item["ordered"]))
    cells = pd.Series(item["cells"], dtype=item.get("dtype", object))
    return cells.dt.tz_localize("UTC").dt.tz_convert(item["zone"]) if "zone" in item else cells
