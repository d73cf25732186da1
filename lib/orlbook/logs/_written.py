"""How the user's own table wrote a column of the state, where the log holds it otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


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

    def to_json(self) -> dict[str, Any]:
        return {"decimal": self.decimal, "is_text": self.is_text}

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> "Written":
        return cls(**item)
