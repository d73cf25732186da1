"""Cells as people type them, turned into arrays, with errors that name the column and the row."""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook.logs.cells import TEXT, THOUSANDS, Cells, is_numeric, parse, shows_decimal, trimmed
from orlbook.logs.source import SourceTable


@dataclass
class Table:
    """The columns of a file that we use, each under our name for it.

    Attributes:
        columns: One Series per column of the file; several make a vector or a compound key.
            A Series is named by the file's own header.
        rows: The number by which a user finds each row: its line in a file, or its index.
        vectors: The names that are held as floats whatever their values, such as a lone `state_0`.
        named: The names whose headers a log should remember.
        kinds: `label` or `number`, for the Series whose kind is settled, by their names.
        action_bounds: [2, d], the least and greatest continuous action, if the file declares them.
        decimal: The decimal mark, if the user gave one.
        commas: Whether some cell shows a decimal comma.
        unused: The file's other headers.
        originals: The distinct cells of the states' Series, by name, before any was converted.
        suffix: Of a file of rows. Empty for a DataFrame.
        is_text: Whether that file can hold nothing but text, as a CSV.
    """

    source: str
    columns: dict[str, list[pd.Series]]
    rows: pd.Index
    vectors: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)
    action_bounds: np.ndarray | None = None
    decimal: str | None = None
    commas: bool = False
    unused: list[str] = field(default_factory=list)
    originals: dict[str, pd.Series] = field(default_factory=dict)
    suffix: str = ""
    is_text: bool = False
    own: SourceTable | None = None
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
            text = repr(cell.strip()[:60]) if isinstance(cell, str) else str(cell)[:60]
            more = f" Rows with the same problem: {others:,} more." if others else ""
            self.fail(column, first, problem.replace("{}", text) + more)

    def filled(self, column: pd.Series) -> pd.Series:
        """The column itself; an error if a cell is empty."""
        self.reject(column, trimmed(column).isna(), "the value is missing.")
        return column

    def cells(self, column: pd.Series) -> Cells:
        """A column that is not of a numeric type. Floats among its text keep their value."""
        try:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
        except (TypeError, NotImplementedError) as error:
            problem = f"{self.source}, column {column.name!r}: a cell holds several values."
            raise InputError(problem) from error
        text = pd.Series(distinct).astype(TEXT).str.strip().fillna("")
        held = np.zeros(len(text), bool)
        if column.dtype == object:
            held[:] = [isinstance(cell, float) for cell in distinct]
        written = text.mask(held, "")
        decimal = self.decimal_of(written)
        if decimal != self.decimal and len(grouped := written[written.str.fullmatch(THOUSANDS)]):
            self.notes.append(
                f"The table has decimal commas, so the point in {grouped.iloc[0]!r} "
                f"(column {column.name!r}) is read as a thousands separator."
            )
        numbers = parse(written, decimal)
        numbers[held] = distinct[held].tolist()
        return Cells(codes, text, numbers)

    def decimal_of(self, column: pd.Series) -> str | None:
        """The mark in a column's text. One that shows only points keeps them among commas."""
        if self.decimal or not self.commas:
            return self.decimal
        if column.dtype == object:
            column = column[[isinstance(cell, str) for cell in column]]
        text = column.astype(TEXT)
        return None if shows_decimal(text, ".") and not shows_decimal(text, ",") else ","

    def gaps(self, column: pd.Series) -> np.ndarray:
        """The rows that are blank, or say NA or the like, in a column meant for numbers."""
        if is_numeric(column):
            return column.isna().to_numpy()
        cells = self.cells(column)
        return cells.gaps[cells.codes]

    def floats(self, column: pd.Series, *, flags: bool = False) -> np.ndarray:
        """NaN where a cell is no number. A column of nothing but flags counts as 0 and 1."""
        if is_numeric(column):
            return column.to_numpy(float, na_value=np.nan, copy=True)
        cells = self.cells(column)
        flags = flags or not np.isnan(cells.flags[~cells.gaps]).any()
        return (cells.flags if flags else cells.numbers)[cells.codes]

    def numbers(self, column: pd.Series) -> np.ndarray:
        values = self.floats(self.filled(column))
        self.reject(column, ~np.isfinite(values), self.not_a_number)
        return values

    @property
    def not_a_number(self) -> str:
        mark = self.decimal or ("," if self.commas else ".")
        return (
            f"{{}} is not a finite number (the decimal mark is read as {mark!r}; "
            "set it with --decimal or decimal=)."
        )

    def flags(self, column: pd.Series) -> np.ndarray:
        if self.filled(column).dtype.kind == "b":
            return column.to_numpy(bool, copy=True)
        values = self.floats(column, flags=True)
        problem = "{} is neither true nor false. Use true/false, yes/no or 1/0."
        self.reject(column, (values != 0) & (values != 1), problem)
        return values == 1
