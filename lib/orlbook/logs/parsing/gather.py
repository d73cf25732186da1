"""From chunks of rows to the table of the columns that we use."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.cells import (
    TEXT,
    as_flags,
    compact,
    is_numeric,
    joined,
    parse,
    shows_decimal,
    trimmed,
)
from orlbook.logs.labels import plain
from orlbook.logs.parsing.schema import Schema, mask_name
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import frame_loader

CHUNK_ROWS = 2**18
_TOTAL = "totals?|totaal|totale|sum|summe|gesamt"
_SUBTOTAL = r"(?:sub|grand)\W?totals?|zwischensumme"


def from_frame(frame: pd.DataFrame, schema: Schema, source: str) -> Table:
    """The columns of `schema` in a DataFrame. Named index levels count as columns."""
    own_names, index = frame.attrs.get("own_names", {}), frame.index
    if any(name is not None and name not in frame for name in index.names):
        levels = [i for i, name in enumerate(index.names) if name is None or name not in frame]
        frame = frame.reset_index(levels).reset_index(drop=True)
    table = gather([frame], list(frame.columns), schema, source, own_names=own_names)
    return table.keep(frame_loader(frame.set_axis(index)))


def gather(
    chunks: Iterable[pd.DataFrame],
    headers: Sequence[object],
    schema: Schema,
    source: str,
    *,
    untyped: bool = False,
    shown: str | None = None,
    own_names: Mapping[str, str] | None = None,
) -> Table:
    """Keep the columns we use and the rows that are not blank.

    In an `untyped` file, such as a CSV, even flags and fractions can only be written as text.
    `shown` is the decimal mark that its first rows show.
    """
    found = schema.match(headers, source)
    names = [str((own_names or {}).get(str(x), x)).strip() for x in headers]
    names = _distinct([x or f"Unnamed: {i}" * (own_names is None) for i, x in enumerate(names)])
    table = Table(source, {}, pd.RangeIndex(0), headers=names, decimal=schema.decimal)
    table.used = {name: [names[i] for i in own] for name, own in found.items()}
    table.notes = schema.near_misses(headers, found)
    whole, totals, sample = _joined(table, chunks, found)
    for i, column in whole.items():
        if isinstance(_first(column), Tensor | np.ndarray):
            whole[i] = column.astype(object).map(_flat)
    for name, positions in found.items():
        parts = [as_flags(whole[i]) if untyped else whole[i] for i in positions]
        listed = [_holds_lists(part) and not mask_name(name) for part in parts]
        if any(listed) or re.fullmatch(rf"{plain(name)}\d+", plain(headers[positions[0]])):
            table.vectors.add(name)
        if listed != [True]:
            table.named.add(name)
        table.columns[name] = [
            entry
            for part, is_list in zip(parts, listed, strict=True)
            for entry in (_spread(table, part) if is_list else [part])
        ]
    marks = {shown, shown_mark(table.columns, untyped=untyped)}
    table.shown = "," if "," in marks else "." if "." in marks else None
    if not table.shown and any(_has_commas(cells) for _, cells in sample.items()):
        table.shown = "," if any(map(_has_points, whole.values())) else None
    if "reward" in found:
        declared = ChainMap(table.kinds, *schema.kinds_of(table.used).values())
        for cells in totals:
            if declared.get(str(cells.name)) != "label":
                _reject_totals(table, cells)
    if len(table.blank):
        table.notes.append(f"Blank rows skipped: {len(table.blank):,}.")
    return table


def _joined(
    table: Table, chunks: Iterable[pd.DataFrame], found: Mapping[str, list[int]]
) -> tuple[dict[int, pd.Series], list[pd.Series], pd.DataFrame]:
    """The used columns; cells that say Total, by their positions; and the first rows."""
    pieces: dict[int, list[pd.Series]] = {i: [] for own in found.values() for i in own}
    opening = (*range(len(table.headers))[:2], found["action"][0], *found.get("episode", ()))
    totals: dict[int, list[pd.Series]] = {i: [] for i in opening}
    blanks: list[np.ndarray] = []
    rows, n_rows, sample = [], 0, pd.DataFrame()
    for chunk in chunks:
        blank = _blank_rows(chunk, found.get("reward", found["action"])[0])
        blanks.append(np.flatnonzero(blank) + n_rows + sum(map(len, blanks)))
        chunk = chunk[~blank] if blank.any() else chunk
        start, n_rows = n_rows, n_rows + len(chunk)
        check_size(table.source, rows=n_rows, values=n_rows * len(pieces))
        rows.append(chunk.index)
        for i, parts in pieces.items():
            parts.append(compact(chunk.iloc[:, i]))
            if isinstance(chunk.dtypes.iloc[i], pd.CategoricalDtype):
                table.kinds[table.headers[i]] = "label"
        for i, marks in totals.items():
            marks.append(_totals(pieces[i][-1] if i in pieces else chunk.iloc[:, i], start))
        sample = sample if start else chunk.iloc[:10_000].copy()
    if not n_rows:
        raise InputError(f"{table.source}: there is a header but no rows.")
    table.rows, table.blank = rows[0].append(rows[1:]), np.concatenate(blanks)
    whole = {i: joined(pieces.pop(i)).rename(table.headers[i]) for i in list(pieces)}
    keys = {*found.get("episode", ()), *found.get("group", ()), *found["action"]}
    sample = sample.iloc[:, [i for i in range(sample.shape[1]) if i not in keys]]
    return whole, [pd.concat(x).rename(table.headers[i]) for i, x in totals.items()], sample


def _distinct(headers: Sequence[str]) -> list[str]:
    """As pandas names them: a second `x` is `x.1`."""
    names: dict[str, None] = {}
    for header in headers:
        name, repeats = header, 0
        while name in names or (repeats and name in headers):
            name = f"{header}.{(repeats := repeats + 1)}"
        names[name] = None
    return list(names)


def _blank_rows(chunk: pd.DataFrame, witness: int) -> np.ndarray:
    blank = trimmed(chunk.iloc[:, witness]).isna().to_numpy(copy=True)
    if blank.any():
        blank[blank.copy()] = chunk[blank].apply(trimmed).isna().all(axis=1)
    return blank


def _first(column: pd.Series) -> Any:
    return column.iloc[0 if is_numeric(column) else column.notna().argmax()]


def _holds_lists(column: pd.Series) -> bool:
    first = _first(column)
    return isinstance(first, list | tuple | np.ndarray) and len(first) > 0


def _holds_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("string", "mixed-integer")


def _spread(table: Table, column: pd.Series) -> list[pd.Series]:
    """A column whose cells are lists, as one column per entry. A blank is missing in each."""
    column = column.astype(object)
    lists = column.dropna()
    size = len(lists.iloc[0])
    ragged = column.notna() & (column.str.len() != size)
    table.reject(column, ragged, f"{{}} does not have {size} entries, as the first row has.")
    entries = pd.DataFrame(lists.tolist(), lists.index).reindex(column.index)
    return [entries[i].rename(f"{column.name}[{i}]") for i in entries]


def _flat(cell: Any) -> Any:
    """A tensor is hashed by its identity, so each would pass for a label of its own."""
    if isinstance(cell, Tensor):
        cell = cell.numpy(force=True)
    if isinstance(cell, np.ndarray):
        return cell.ravel() if cell.ndim else cell.item()
    return cell


def shown_mark(columns: Mapping[str, list[pd.Series]], *, untyped: bool = True) -> str | None:
    """The decimal mark that some cell surely shows. Dates such as 31.01 show none.

    Where a file can hold fractions as such, the text '1,5' as a lone action is a label.
    """
    for mark, keys in (",", ("episode", "group")), (".", ("episode", "group", "t")):
        if any(
            shows_decimal(part.astype(TEXT), mark)
            for name, parts in columns.items()
            if name not in keys and not mask_name(name)
            if untyped or len(parts) > 1 or not name.endswith(("state", "action"))
            for part in parts
            if part.dtype in (TEXT, object)
        ):
            return mark
    return None


def _has_commas(column: pd.Series) -> bool:
    """Whether it holds numbers with decimal commas, and no list such as 1,2,3."""
    if not _holds_text(column) or not shows_decimal(text := column.astype(TEXT), ","):
        return False
    text = trimmed(text).dropna().drop_duplicates()
    return not np.isnan(parse(text[text.str.match(r"\d")], ",")).any()


def _has_points(column: pd.Series) -> bool:
    return not is_numeric(column) and column.astype(TEXT).str.contains(".", regex=False).any()


def _totals(column: pd.Series, start: int) -> pd.Series:
    """The cells with a word such as Total, indexed by their positions from `start`."""
    if not _holds_text(column):
        return pd.Series([], pd.RangeIndex(0), TEXT)
    text = column.astype(TEXT).set_axis(pd.RangeIndex(start, start + len(column)))
    distinct = text.drop_duplicates()
    said = distinct.str.contains(rf"(?i)\b(?:{_TOTAL}|{_SUBTOTAL}|mean|average)\b", na=False)
    return text[text.isin(distinct[said])] if said.any() else text[:0]


def _reject_totals(table: Table, cells: pd.Series) -> None:
    """A row is one of totals if it says Subtotal, adds up its neighbors, or closes the table."""
    if cells.empty:
        return
    label = cells.name in (*table.used.get("state", ()), *table.used["action"])
    rows, n_rows = cells.index.to_numpy(), len(table.rows)
    bare = cells.map(plain).str.fullmatch(_TOTAL + "|mean|average" * (not label))
    closing = bare & (rows >= n_rows - 3) & ~cells.duplicated(keep=False)
    sure = (closing | cells.str.contains(rf"(?i)\b(?:{_SUBTOTAL})\b")).to_numpy(bool)
    reward = np.nan_to_num(table.floats(table.columns["reward"][0]))
    edges, running = np.r_[-1, rows, n_rows], np.r_[0, reward.cumsum()]
    sums = running[edges[1:]] - running[edges[:-1] + 1]
    for between, sizes in (sums[:-1], np.diff(edges)[:-1]), (sums[1:], np.diff(edges)[1:]):
        adds = np.isclose(reward[rows], between, rtol=1e-3)
        if adds[sizes > 1].all() and (adds & (sizes > 2) & (between != 0)).sum() > 1:
            sure = sure | adds
    if sure.any():
        way_out = f", or keep it with {option('kinds', {cells.name: 'label'})}" * label
        problem = f"{cells.iloc[sure.argmax()]!r} seems to open a row of totals, not a decision."
        table.fail(cells, rows[sure.argmax()], f"{problem} Delete the row{way_out}.")
