"""From chunks of rows to the table of the columns that we use."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.cells import (
    TEXT,
    THOUSANDS,
    as_flags,
    compact,
    is_numeric,
    joined,
    parse,
    shows_decimal,
    trimmed,
)
from orlbook.logs.labels import plain
from orlbook.logs.parsing.originals import with_cells_of
from orlbook.logs.parsing.schema import Schema, mask_name
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import Loader, SourceTable

_TOTAL = r"(grand|sub)?(totals?|totaal|totale|sum|summe|gesamt)"


def gather(
    chunks: Iterable[pd.DataFrame],
    headers: Sequence[object],
    schema: Schema,
    source: str,
    load: Loader,
    *,
    untyped: bool = False,
    points: bool = False,
    own_names: Mapping[str, str] | None = None,
) -> Table:
    """Keep the columns we use and the rows that are not blank.

    In an `untyped` file, such as a CSV, even flags and fractions can only be written as text.
    `points`: a column that we use shows a decimal point, so the others' commas tell nothing.
    """
    found = schema.match(headers, source)
    names = _distinct([str((own_names or {}).get(str(x), x)).strip() for x in headers])
    blanks = []
    pieces: dict[int, list[pd.Series]] = {i: [] for positions in found.values() for i in positions}
    rows, n_rows, n_blank, kinds, tail = [], 0, 0, {}, pd.DataFrame()
    commas_elsewhere, witnesses = False, set() if points else {*range(len(headers))} - {*pieces}
    witnesses |= set() if untyped else {*found.get("state", ())}
    states = {*found.get("state", ()), *found.get("next_state", ())}
    originals: dict[int, pd.Series] = {}
    for chunk in chunks:
        if (blank := _blank_rows(chunk, found.get("reward", found["action"])[0])).any():
            blanks.append(np.flatnonzero(blank) + n_rows + n_blank)
            chunk, n_blank = chunk[~blank], n_blank + int(blank.sum())
        n_rows, tail = n_rows + len(chunk), chunk if len(chunk) else tail
        check_size(source, rows=n_rows, values=n_rows * len(pieces))
        rows.append(chunk.index)
        commas_elsewhere = commas_elsewhere or any(_has_commas(chunk.iloc[:, i]) for i in witnesses)
        for i, parts in pieces.items():
            parts.append(compact(chunk.iloc[:, i]))
            if i in states and not untyped and len(chunk):
                originals[i] = with_cells_of(chunk.iloc[:, i], originals.get(i))
            if isinstance(chunk.dtypes.iloc[i], pd.CategoricalDtype):
                kinds[names[i]] = "label"
    if not n_rows:
        raise InputError(f"{source}: there is a header but no rows.")
    table = Table(source, {}, rows[0].append(rows[1:]), kinds=kinds, decimal=schema.decimal)
    table.notes = schema.near_misses(headers, found)
    used = {name: [names[i] for i in own] for name, own in found.items()}
    table.own = SourceTable(names, used, n_rows + n_blank * (not untyped), load)
    if n_blank and not untyped:
        table.own = table.own.take(np.delete(table.own.positions, np.concatenate(blanks)))
    table.unused = [name for i, name in enumerate(names) if i not in pieces]
    whole = {i: joined(pieces.pop(i)).rename(names[i]) for i in list(pieces)}
    table.is_text = untyped
    table.originals = {
        names[i]: with_cells_of(whole[i]) if untyped else originals[i] for i in states
    }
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
    table.commas = has_decimal_commas(table.columns, untyped=untyped) or (
        commas_elsewhere and any(_may_group(part, untyped=untyped) for part in whole.values())
    )
    if "reward" in found:
        _reject_totals(table, tail.set_axis(names, axis=1), found, schema)
    if n_blank:
        table.notes.append(f"Blank rows skipped: {n_blank:,}.")
    return table


def _distinct(headers: Sequence[str]) -> list[str]:
    """As pandas names them: `Unnamed: 0` for a blank, and `x.1` for a second `x`."""
    names: dict[str, None] = {}
    for i, header in enumerate(headers):
        name, repeats = header or f"Unnamed: {i}", 0
        while name in names or (repeats and name in headers):
            name = f"{header}.{(repeats := repeats + 1)}"
        names[name] = None
    return list(names)


def _blank_rows(chunk: pd.DataFrame, witness: int) -> np.ndarray:
    blank = trimmed(chunk.iloc[:, witness]).isna().to_numpy(copy=True)
    if blank.any():
        blank[blank.copy()] = chunk[blank].apply(trimmed).isna().all(axis=1)
    return blank


def _holds_lists(column: pd.Series) -> bool:
    first = column.iloc[0 if is_numeric(column) else column.notna().argmax()]
    return isinstance(first, list | tuple | np.ndarray) and len(first) > 0


def _spread(table: Table, column: pd.Series) -> list[pd.Series]:
    """A column whose cells are lists, as one column per entry. A blank is a gap in each."""
    column = column.astype(object)
    lists = column.dropna()
    size = len(lists.iloc[0])
    ragged = column.notna() & (column.str.len() != size)
    table.reject(column, ragged, f"{{}} does not have {size} entries, as the first row has.")
    entries = pd.DataFrame(lists.tolist(), lists.index).reindex(column.index)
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


def _has_commas(column: pd.Series) -> bool:
    """Whether it holds numbers with decimal commas, and no list such as 1,2,3."""
    if pd.api.types.infer_dtype(column) not in ("string", "mixed-integer"):
        return False
    if not shows_decimal(text := column.astype(TEXT), ","):
        return False
    text = trimmed(text).dropna().drop_duplicates()
    return not np.isnan(parse(text[text.str.match(r"\d")], ",")).any()


def _may_group(column: pd.Series, *, untyped: bool) -> bool:
    """Whether a cell may be like 1.200. A CSV's fractions no longer show how they were written."""
    if is_numeric(column):
        return untyped and column.dtype.kind == "f"
    return bool(column.astype(TEXT).str.fullmatch(THOUSANDS).any())


def _reject_totals(
    table: Table, tail: pd.DataFrame, found: Mapping[str, list[int]], schema: Schema
) -> None:
    """One of the last rows opens with a word such as Total, which no other row has."""
    used = {name: [tail.columns[j] for j in own] for name, own in found.items()}
    declared = ChainMap(table.kinds, *schema.kinds_of(used).values())
    for row, cells in enumerate(tail.iloc[-3:].astype(object).to_numpy(), -min(len(tail), 3)):
        filled = trimmed(pd.Series(cells, dtype=object)).notna()
        column, word = tail.iloc[:, i := filled.argmax()], cells[i]
        label = i in (*found.get("state", ()), *found["action"])
        if (
            re.fullmatch(_TOTAL + "|mean|average" * (not label), plain(word))
            and (column == word).sum() == 1
            and declared.get(column.name) != "label"
        ):
            problem = f"{word!r} seems to open a row of totals, not a decision. Delete the row"
            problem += f", or keep it with --kind {column.name}=label or kinds=." if label else "."
            if not filled[j := found["action"][0]]:
                column, problem = tail.iloc[:, j], f"the value is missing, and {problem}"
            table.fail(column, row, problem)
