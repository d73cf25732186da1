"""Noting, as a table is read, the cells of its state as the user sees them in pandas."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from orlbook.logs.cells import TEXT, is_numeric
from orlbook.logs.parsing.kinds import Coded
from orlbook.logs.parsing.table import Table
from orlbook.logs.space import Column
from orlbook.logs.written import Written

MOST_CELLS = 100_000


def with_cells_of(column: pd.Series, earlier: pd.Series | None = None) -> pd.Series:
    """Distinct cells, indexed by their counts, until there are too many. Of numbers, the type."""
    if earlier is not None and (len(earlier) > MOST_CELLS or is_numeric(earlier)):
        return earlier
    if is_numeric(column):
        return pd.Series(dtype=column.dtype)
    counts = None
    if earlier is not None:
        counts = np.append(earlier.index, np.ones(len(column)))
        column = pd.concat([earlier, column])
    try:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    except (TypeError, NotImplementedError):  # Its cells are lists.
        return pd.Series(dtype=float)
    totals = np.bincount(codes, counts)
    rows = np.empty(len(totals), np.intp)
    rows[codes] = np.arange(len(codes))
    return column.iloc[rows[: MOST_CELLS + 1]].set_axis(totals[: MOST_CELLS + 1])


def state_columns(
    table: Table, coded: Coded, sides: Sequence[Sequence[pd.Series]]
) -> tuple[Column, ...] | None:
    """Those of `coded`, knowing how they were written. Plain numbers without names have none."""
    bare = [Column(str(part.name)) for part in sides[0]]
    if coded.values[0].ndim == 1:
        bare = [replace(bare[0], kind="label", labels=coded.labels)]
    columns = tuple(
        _noted(table, column, own)
        for column, *own in zip(coded.columns or bare, *sides, strict=True)
    )
    text = any(x.written.values is not None or x.written.is_text for x in columns)
    return columns if coded.columns or text else None


def _noted(table: Table, column: Column, sides: Sequence[pd.Series]) -> Column:
    """`sides` are its state and, if any, its next state."""
    if (cells := table.originals.get(str(sides[0].name))) is None:
        return column
    text = pd.Series(dtype=TEXT) if is_numeric(sides[0]) else sides[0]
    column = replace(
        column, decimal=(mark := table.decimal_of(text)), written=Written(decimal=mark)
    )
    if cells.empty:
        if table.is_text:
            cells = cells.astype({"i": int, "b": bool}.get(cells.dtype.kind, float))
        widened = table.suffix and sides[0].hasnans  # pandas makes floats of such a file's integers
        return replace(column, written=replace(column.written, cells=None if widened else cells))
    cells = cells.sort_index(ascending=False, kind="stable").reset_index(drop=True)
    for side in sides[1:]:
        later = table.originals.get(str(side.name), cells).dropna()
        later = later[~later.astype(object).isin(cells.astype(object))]
        if len(later := later[~np.isnan(_held(column, later)[0])]):
            cells = pd.concat([cells, later], ignore_index=True)
    own = _as_pandas_reads(cells, table, column.written.decimal)
    written = replace(column.written, is_text=column.labels is None and _is_text(own))
    if len(cells) <= MOST_CELLS:
        held, known = _held(column, cells)
        kept = known & ~pd.Series(held).where(known, np.inf).duplicated().to_numpy()
        own, values = own[kept].reset_index(drop=True), column._values(held[kept])
        ours = pd.Series(values).infer_objects()
        if is_numeric(own) and is_numeric(ours) and own.astype(float).equals(ours.astype(float)):
            written = replace(written, cells=pd.Series(dtype=own.dtype))
        elif not own.equals(ours):
            written = replace(written, cells=own, values=values)
    return replace(column, written=written)


def _held(column: Column, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or code; and false for one that is not in the log, whose own is NaN."""
    held, gaps = column._read(cells)
    known = np.isfinite(held) & (column.labels is None or held >= 0)
    return np.where(known, held, np.nan), known | gaps


def _as_pandas_reads(cells: pd.Series, table: Table, decimal: str | None) -> pd.Series:
    """A DataFrame's and a Parquet file's text stays text. In any other file, 007 is 7."""
    if table.suffix and cells.dtype == object:
        cells = pd.Series(cells.tolist())
    if table.suffix in ("", ".parquet", ".pq") or not any(isinstance(x, str) for x in cells):
        return cells
    if "json" in table.suffix:
        return pd.read_json(io.StringIO(cells.to_frame("x").to_json(orient="records")))["x"]
    text = io.StringIO(cells.to_frame("x").to_csv(index=False, lineterminator="\r\n"))
    mark = decimal if table.is_text and decimal else "."
    return pd.read_csv(text, decimal=mark, skip_blank_lines=False, low_memory=False)["x"]


def _is_text(cells: pd.Series) -> bool:
    known = cells.dropna().astype(object)
    return bool(pd.to_numeric(known, errors="coerce").isna().any())
