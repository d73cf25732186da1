"""Workbooks: the one visible sheet that holds the log."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import TooLargeError, check_size
from orlbook.logs.parsing.gather import gather
from orlbook.logs.parsing.schema import HEADER_WITHIN, Schema
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import Snapshot

_FILLED = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')


def read(path: Path, schema: Schema) -> Table:
    """Hidden sheets count only if no visible one has the columns."""
    from python_calamine import CalamineError, SheetVisibleEnum

    try:
        with pd.ExcelFile(_prepared(path), engine="calamine") as book:
            shown = {
                x.name: x.visible == SheetVisibleEnum.Visible for x in book.book.sheets_metadata
            }
            sheets = pd.read_excel(
                book, None, header=None, dtype=object, keep_default_na=False, na_values=[""]
            )
    except CalamineError as error:
        raise ValueError(error) from error
    scores = {
        name: [schema.score(row) for row in cells[:HEADER_WITHIN].to_numpy()]
        for name, cells in sheets.items()
        if cells.size
    }
    if not scores:
        raise ValueError("it holds no cell")
    logs = [name for name, own in scores.items() if max(own) > 1]
    name, *others = [x for x in logs if shown[x]] or logs or [max(scores, key=scores.__getitem__)]
    if others:
        raise InputError(f"{path}: the sheets {name!r} and {others[0]!r} both hold data. Keep one.")
    top = int(np.argmax(scores[name]))
    headers, body = list(sheets[name].iloc[top].fillna("")), sheets[name].iloc[top + 1 :]
    table = gather([body.set_axis(body.index + 1)], headers, schema, str(path))
    if unread := [x for x in scores if x != name]:
        table.notes.append(f"The sheet {name!r} was read, and not {', '.join(map(repr, unread))}.")
    return table.keep(partial(_load, Snapshot(path), name, top))


def _load(file: Snapshot, sheet: str, top: int, places: list[int]) -> Iterator[pd.DataFrame]:
    with file.open() as data:
        yield pd.read_excel(data, sheet, header=top, engine="calamine").iloc[:, places]


def _prepared(path: Path) -> io.BytesIO:
    """The workbook with errors such as #DIV/0! as text, which calamine would read as blanks."""
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(data := io.BytesIO(), "w") as copy:
        check_size(str(path), n_bytes=sum(item.file_size for item in book.infolist()))
        for name in book.namelist():
            part = book.read(name)
            if "worksheets/" in name:
                _check_extent(part, str(path))
                part = part.replace(b' t="e"', b' t="str"')
            copy.writestr(name, part)
    return data


def _check_extent(sheet: bytes, source: str) -> None:
    """A sheet is held as a rectangle, which one distant value can stretch beyond any memory."""
    if not (cells := _FILLED.findall(sheet)):
        return
    last = max({column for column, _ in cells}, key=lambda column: (len(column), column))
    width = sum((letter - 64) * 26**i for i, letter in enumerate(last[::-1]))
    if width * (height := max(int(row) for _, row in cells)) > 2**21 + 20 * len(cells):
        raise TooLargeError(
            f"{source}: a sheet of {len(cells):,} values reaches to column {last.decode()} and row "
            f"{height:,}. Delete the cells that lie far from the table."
        )
