"""Cells as people type them, turned into arrays, with errors that name the column and the row."""

import warnings
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from orlbook._errors import InputError
from orlbook.logs._labels import FLAGS

_GAPS = ("na", "n/a", "#n/a", "nan", "null", "-", "?")


@dataclass
class Table:
    """The columns of a file that we use, each under our name for it.

    Attributes:
        columns: One Series per column of the file; several make a vector or a compound key.
            A Series is named by the file's own header.
        rows: The number by which a user finds each row: its line in a file, or its index.
        vectors: The names that are continuous whatever their values, such as a lone `state_0`.
        kinds: `label` or `number`, for the Series whose kind is settled, by their names.
        action_bounds: [2, d], the least and greatest continuous action, if the file declares them.
    """

    source: str
    columns: dict[str, list[pd.Series]]
    rows: pd.Index
    vectors: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)
    action_bounds: np.ndarray | None = None
    decimal: str = "."
    notes: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def fail(self, column: pd.Series, position: int, problem: str) -> NoReturn:
        raise InputError(
            f"{self.source}, column {column.name!r}, row {self.rows[position]}: {problem}"
        )

    def reject(self, column: pd.Series, bad: np.ndarray | pd.Series, problem: str) -> None:
        """Fail at the first row of the mask `bad`, if any. `{}` in `problem` is that cell."""
        bad = np.asarray(bad)
        if bad.any():
            first, others = int(bad.argmax()), int(bad.sum()) - 1
            cell = column.iloc[first]
            text = repr(cell[:60]) if isinstance(cell, str) else str(cell)
            more = f" Rows with the same problem: {others:,} more." if others else ""
            self.fail(column, first, problem.replace("{}", text) + more)

    def numbers(self, column: pd.Series, *, dtype: type = np.float64) -> np.ndarray:
        column = self.filled(column)
        parsed = self.as_numbers(column)
        if parsed is None:
            parsed = self._parse(column, flags=column.astype(str).str.lower().isin(FLAGS).all())
        values = parsed.to_numpy(dtype, na_value=np.nan, copy=True)
        self.reject(
            column,
            ~np.isfinite(values),
            f"{{}} is not a finite number (the decimal mark is read as {self.decimal!r}).",
        )
        return values

    def flags(self, column: pd.Series) -> np.ndarray:
        column = self.filled(column)
        values = self.as_numbers(column)
        if values is None:
            values = self._parse(column, flags=True)
        array = values.to_numpy(np.float32, na_value=np.nan)
        problem = "{} is neither true nor false. Use true/false, yes/no or 1/0."
        self.reject(column, (array != 0) & (array != 1), problem)
        return array == 1

    def keys(self, column: pd.Series) -> np.ndarray | pd.Series:
        """Integers if every cell is one, other numbers as floats, and anything else as text."""
        column = self.filled(column)
        numbers = self.as_numbers(column)
        if numbers is None:
            text = column.astype(str)
            self._reject_gaps_among_numbers(text)
            return text
        if types.is_float_dtype(numbers):
            values = self.numbers(numbers)
            whole = (values == values.round()).all() and np.abs(values).max() < 2**53
            return values.astype(np.int64) if whole else values
        return numbers.to_numpy(np.int64, copy=True)

    def orders(self, column: pd.Series) -> list[np.ndarray]:
        """Every way to read a column of step numbers or dates, each as sortable numbers."""
        column = self.filled(column)
        if self.as_numbers(column) is not None:
            return [np.asarray(self.keys(column))]
        if types.is_datetime64_any_dtype(column) or types.is_timedelta64_dtype(column):
            return [column.astype("int64").to_numpy()]
        text = column.astype(str)
        readings = [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
        if readings[0].isna().any():
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                guesses = {guess_datetime_format(text.iloc[0], first) for first in (False, True)}
                layouts = {g for g in guesses if g and not g.startswith(("%Y-%d", "%Y/%d"))}
            layouts |= {"%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%H:%M", "%H:%M:%S"}
            readings += [
                pd.to_datetime(text, format=layout, utc=True, errors="coerce")
                for layout in sorted(layouts)
            ]
        best = min(readings, key=lambda dates: dates.isna().sum())
        unread = best.isna() if best.notna().any() else self._parse(column).isna()
        self.reject(column, unread, "{} is not a step number or a date like the others.")
        return [dates.astype("int64").to_numpy() for dates in readings if dates.notna().all()]

    def filled(self, column: pd.Series) -> pd.Series:
        """The column with its text trimmed; an error if a cell is empty."""
        column = trimmed(column)
        self.reject(column, column.isna(), "the value is missing.")
        return column

    def as_numbers(self, column: pd.Series) -> pd.Series | None:
        """The column as numbers if every cell is one."""
        if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
            return column
        if self._parse(column.iloc[:1]).isna().any():
            return None
        parsed = self._parse(column)
        return None if parsed.isna().any() else parsed

    def is_number(self, column: pd.Series) -> np.ndarray:
        parsed = column if types.is_numeric_dtype(column) else self._parse(column)
        return parsed.notna().to_numpy()

    def _reject_gaps_among_numbers(self, text: pd.Series) -> None:
        """'NA' is a fair label among words. Among numbers it marks a missing value."""
        distinct = pd.Series(text.unique())
        gaps = distinct.str.lower().isin(_GAPS)
        if gaps.any() and not gaps.all() and self._parse(distinct[~gaps]).notna().all():
            self.reject(
                text, text.isin(distinct[gaps]), "{} stands among numbers: a value is missing."
            )

    def _parse(self, column: pd.Series, *, flags: bool = False) -> pd.Series:
        text = column.astype(str).str.replace("−", "-")
        if self.decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        numbers = pd.to_numeric(text, errors="coerce")
        return numbers.fillna(text.str.lower().map(FLAGS)) if flags else numbers


def trimmed(column: pd.Series) -> pd.Series:
    """Text without the spaces around it, and missing where nothing else is left."""
    if column.dtype.kind in "biufmM":
        return column
    text = column.astype("string").str.strip()
    return text.mask(text == "")
