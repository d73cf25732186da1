"""Cells as people type them, turned into arrays, with errors that name the column and the row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.logs.cells import TEXT, Cells, is_numeric, parse, shows_decimal, trimmed
from orlbook.logs.source import Loader, SourceTable

_THOUSANDS = r"[-+−]?[1-9]\d?\d?\.\d\d\d"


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
        shown: The decimal mark that some cell shows.
        semicolons: Whether they separate the file's values, as where the mark is a comma.
        headers: All of the file's, and `used` those under each of our names.
        blank: The positions of the file's blank rows, which are not among `rows`.
        own: The user's own table, row for row.
    """

    source: str
    columns: dict[str, list[pd.Series]]
    rows: pd.Index
    vectors: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)
    action_bounds: np.ndarray | None = None
    decimal: str | None = None
    shown: str | None = None
    semicolons: bool = False
    headers: list[str] = field(default_factory=list)
    used: dict[str, list[str]] = field(default_factory=dict)
    blank: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    own: SourceTable | None = None
    notes: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def keep(self, load: Loader) -> "Table":
        """Remember how to load the file's own columns."""
        own = SourceTable(self.headers, self.used, len(self.rows) + len(self.blank), load)
        self.own = own.take(np.delete(own.positions, self.blank)) if len(self.blank) else own
        return self

    def spare(self, wanted: Callable[[str], Any]) -> list[pd.Series]:
        """The unused columns and those of the state, whose headers are wanted."""
        if self.own is None:
            return []
        names = [x for x, role in self.own.roles.items() if role in (None, "state") and wanted(x)]
        return [cells for _, cells in self.own.select(names).items()] if names else []

    def leave_out(self, rows: np.ndarray) -> None:
        self.rows, self.own = self.rows[~rows], self.own and self.own.drop(rows)
        for name, parts in self.columns.items():
            self.columns[name] = [part[~rows] for part in parts]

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
        """A column that is not of a numeric type. Numbers among its text keep their value."""
        try:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
        except (TypeError, NotImplementedError) as error:
            problem = f"{self.source}, column {column.name!r}: a cell holds several values."
            raise InputError(problem) from error
        text = pd.Series(distinct).astype(TEXT).str.strip().fillna("")
        held = np.zeros(len(text), bool)
        if column.dtype != TEXT:
            held[:] = [isinstance(cell, float | Decimal) for cell in distinct]
        written = text.mask(held, "")
        decimal = self.decimal_of(written)
        numbers = parse(written, decimal)
        numbers[held] = distinct[held].tolist()
        cells = Cells(codes, text, numbers)
        settled = self.decimal or self.shown == "."
        if settled or not (grouped := written.str.fullmatch(_THOUSANDS)).any():
            return cells
        if decimal:
            self.notes.append(
                f"The table has decimal commas, so the point in {written[grouped].iloc[0]!r} "
                f"(column {column.name!r}) is read as a thousands separator."
            )
        doubt = not self.shown and (self.semicolons or cells.matching(r"[-+−]?[1-9]\d\d").any())
        return replace(cells, ambiguous=grouped.to_numpy(bool)) if doubt else cells

    def check_points(self, column: pd.Series, cells: Cells) -> None:
        """Where numbers are meant, stop at 1.306 if nothing shows what its point is."""
        if cells.ambiguous is not None:
            self.reject(column, cells.ambiguous[cells.codes], f"{{}} is ambiguous. {_marks()}")

    def decimal_of(self, column: pd.Series) -> str | None:
        """The mark in a column's text. One that shows only points keeps them among commas."""
        if self.decimal or self.shown != ",":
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
        self.check_points(column, cells)
        return (cells.flags if flags else cells.numbers)[cells.codes]

    def numbers(self, column: pd.Series) -> np.ndarray:
        values = self.floats(self.filled(column))
        self.reject_words(column, ~np.isfinite(values))
        return values

    def reject_words(self, column: pd.Series, bad: np.ndarray) -> None:
        """Fail at the first row of `bad`, if any, with advice that suits its cell."""
        if bad.any():
            cell = str(column.iloc[int(bad.argmax())]).strip()
            marked = cell.strip("+-−%0123456789., ") == "" and any(x in cell for x in ".,")
            advice = "Write each value as a plain number, such as 1 for a success and 0 otherwise."
            if cell == column.name:
                advice = "The row seems to repeat the header. Delete it."
            self.reject(
                column, bad, f"{{}} is not a finite number. {_marks() if marked else advice}"
            )

    def flags(self, column: pd.Series) -> np.ndarray:
        if self.filled(column).dtype.kind == "b":
            return column.to_numpy(bool, copy=True)
        values = self.floats(column, flags=True)
        problem = "{} is neither true nor false. Use true/false, yes/no or 1/0."
        self.reject(column, (values != 0) & (values != 1), problem)
        return values == 1


def _marks() -> str:
    return f"Say which the decimal mark is: {option('decimal', '.')} or {option('decimal', ',')}."
