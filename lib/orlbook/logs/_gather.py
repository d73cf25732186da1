"""From chunks of rows to the table of the columns that we use."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.logs._cells import TEXT, compact, joined, shows_decimal, trimmed
from orlbook.logs._labels import plain
from orlbook.logs._schema import Schema, mask_name
from orlbook.logs._table import Table

_TOTAL = r"(grand|sub)?(totals?|totaal|totale|sum|summe|gesamt)"


def gather(
    chunks: Iterable[pd.DataFrame],
    headers: Sequence[object],
    schema: Schema,
    source: str,
    *,
    untyped: bool = False,
    own_names: Mapping[str, str] | None = None,
) -> Table:
    """Keep the columns we use and the rows that are not blank.

    In an `untyped` file, such as a CSV, even flags and fractions can only be written as text.
    """
    found = schema.match(headers, source)
    names = [str((own_names or {}).get(str(header), header)).strip() for header in headers]
    pieces: dict[int, list[pd.Series]] = {i: [] for positions in found.values() for i in positions}
    rows, n_rows, n_blank, kinds, tail = [], 0, 0, {}, pd.DataFrame()
    for chunk in chunks:
        if (blank := _blank_rows(chunk, found.get("reward", found["action"])[0])).any():
            chunk, n_blank = chunk[~blank], n_blank + int(blank.sum())
        n_rows, tail = n_rows + len(chunk), chunk if len(chunk) else tail
        check_size(source, rows=n_rows, values=n_rows * len(pieces))
        rows.append(chunk.index)
        for i, parts in pieces.items():
            parts.append(compact(chunk.iloc[:, i]))
            if isinstance(chunk.dtypes.iloc[i], pd.CategoricalDtype):
                kinds[names[i]] = "label"
    if not n_rows:
        raise InputError(f"{source}: there is a header but no rows.")
    table = Table(source, {}, rows[0].append(rows[1:]), kinds=kinds, decimal=schema.decimal)
    table.notes = schema.near_misses(headers, found)
    table.unused = [name for i, name in enumerate(names) if i not in pieces]
    whole = {i: joined(pieces.pop(i)).rename(names[i]) for i in list(pieces)}
    for name, positions in found.items():
        parts = [_as_flags(whole[i]) if untyped else whole[i] for i in positions]
        listed = [isinstance(part.iloc[0], list | tuple | np.ndarray) for part in parts]
        if any(listed) or re.fullmatch(rf"{plain(name)}\d+", plain(headers[positions[0]])):
            table.vectors.add(name)
        if listed != [True]:
            table.named.add(name)
        table.columns[name] = [
            entry
            for part, is_list in zip(parts, listed, strict=True)
            for entry in (_spread(table, part) if is_list else [part])
        ]
    table.commas = has_decimal_commas(table.columns, untyped=untyped)
    if "reward" in found:
        _reject_totals(table, tail.set_axis(names, axis=1), found, schema)
    if n_blank:
        table.notes.append(f"Blank rows skipped: {n_blank:,}.")
    return table


def _blank_rows(chunk: pd.DataFrame, witness: int) -> np.ndarray:
    blank = trimmed(chunk.iloc[:, witness]).isna().to_numpy(copy=True)
    if blank.any():
        blank[blank.copy()] = chunk[blank].apply(trimmed).isna().all(axis=1)
    return blank


def _as_flags(column: pd.Series) -> pd.Series:
    """True and False, in any case, as what they stand for."""
    if column.dtype != TEXT or not column[:9].dropna().str.lower().isin(("true", "false")).all():
        return column
    text = trimmed(column).str.lower()
    return (text == "true") if text.dropna().isin(("true", "false")).all() else column


def _spread(table: Table, column: pd.Series) -> list[pd.Series]:
    """A column whose cells are lists, as one column per entry."""
    size = len(column.iloc[0])
    ragged = (column.str.len().fillna(-1) != size) | (size == 0)
    table.reject(column, ragged, f"{{}} does not have {size} entries, as the first row has.")
    entries = pd.DataFrame(column.tolist())
    return [entries[i].rename(f"{column.name}[{i}]") for i in entries]


def has_decimal_commas(columns: Mapping[str, list[pd.Series]], *, untyped: bool = True) -> bool:
    """Where a file can hold fractions as such, the text '1,5' as a lone action is a label."""
    return any(
        shows_decimal(part.astype(TEXT), ",")
        for name, parts in columns.items()
        if name not in ("episode", "group") and not mask_name(name)
        if untyped or len(parts) > 1 or not name.endswith(("state", "action"))
        for part in parts
        if part.dtype in (TEXT, object)
    )


def _reject_totals(
    table: Table, tail: pd.DataFrame, found: Mapping[str, list[int]], schema: Schema
) -> None:
    """A last row that opens with a word such as Total, which no row above it has."""
    cells = trimmed(tail.iloc[-1].astype(object))
    i = int(cells.notna().argmax())
    column, word = tail.iloc[:, i], cells.iloc[i]
    may_be_label = i in (*found.get("state", ()), *found["action"])
    if not re.fullmatch(_TOTAL if may_be_label else f"{_TOTAL}|mean|average", plain(word)):
        return
    used = {name: [tail.columns[j] for j in own] for name, own in found.items()}
    settled = [table.kinds, *schema.kinds_of(used).values()]
    if (trimmed(column) == word).sum() > 1 or any(x.get(column.name) == "label" for x in settled):
        return
    problem = f"{word!r} seems to open a row of totals, not a decision. Delete the row"
    problem += f", or keep it with --kind {column.name}=label or kinds=." if may_be_label else "."
    if pd.isna(cells.iloc[j := found["action"][0]]):
        table.fail(tail.iloc[:, j], -1, f"the value is missing, and {problem}")
    table.fail(column, -1, problem)
