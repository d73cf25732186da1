"""Files of rows and columns: delimited text, xlsx, Parquet, JSON, and DataFrames."""

import csv
import gzip
import json
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import TooLargeError, check_size
from orlbook.logs.cells import TEXT, shows_decimal, trimmed
from orlbook.logs.parsing.gather import gather, has_decimal_commas
from orlbook.logs.parsing.kinds import is_continuous
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.steps import SPELLED
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import Loader, Snapshot, frame_loader

_HEADER_WITHIN = 30
_CHUNK_ROWS = 2**18
_BROKEN = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet", ".pq", ".jsonl", ".ndjson", ".json")


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `LOG.CSV` and for `log.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that a file can be read, and turn its reader's complaints into one message."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty.")
    check_size(str(path), n_bytes=path.stat().st_size)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path}: the text is not in the expected encoding ({error}). Save it as UTF-8, or "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except pd.errors.ParserWarning as error:
        raise InputError(f"{path}: a row has more values than the header has columns.") from error
    except _BROKEN as error:
        raise _damaged(path, error) from error
    except (ValueError, OSError, LookupError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from error


def read_table(path: Path, schema: Schema, *, encoding: str = "utf-8-sig") -> Table:
    """The columns of `schema` in a file with one of `TABLE_SUFFIXES`."""
    suffix = suffix_of(path)
    with reading(path):
        if suffix not in TABLE_SUFFIXES:
            raise InputError(f"{path}: a table must be one of {', '.join(TABLE_SUFFIXES)}.")
        if suffix in (".xlsx", ".parquet", ".pq"):
            try:
                return (_spreadsheet if suffix == ".xlsx" else _parquet)(path, schema)
            except (InputError, PermissionError):
                raise
            except (
                ValueError,
                OSError,
                LookupError,
                SyntaxError,
                TypeError,
                RuntimeError,
            ) as error:
                raise _damaged(path, error) from error
        try:
            return (_delimited if suffix in TEXT_SUFFIXES else _json)(path, schema, encoding)
        except (ValueError, csv.Error, pd.errors.ParserWarning) as error:
            # A broken gzip yields nonsense before its checksum, which is at the end, can tell.
            if path.suffix.lower() == ".gz" and not isinstance(error, TooLargeError):
                with gzip.open(path) as file:
                    file.seek(0, 2)
            raise


def from_frame(
    frame: pd.DataFrame, schema: Schema, source: str, load: Loader | None = None
) -> Table:
    """The columns of `schema` in a DataFrame. Named index levels count as columns."""
    own_names = frame.attrs.get("own_names", {})
    index = frame.index
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    check_size(source, rows=len(frame))
    load = load or frame_loader(frame.set_axis(index))
    return gather([frame], list(frame.columns), schema, source, load, own_names=own_names)


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged, or is not what its name says: {str(error).strip()}")


def _open_text(path: Path, encoding: str) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding)


def _delimited(path: Path, schema: Schema, encoding: str) -> Table:
    import pyarrow as pa

    with _open_text(path, encoding) as file:
        lines = [file.readline(2**20) for _ in range(_HEADER_WITHIN)]
    if not "".join(lines).strip():
        raise InputError(f"{path}: the file is empty.")
    if "\0" in lines[0]:
        raise UnicodeError("it holds zero bytes, as UTF-16 does")
    top, separator = _header_line(lines, schema)
    line = lines[top].strip() if separator == " " else lines[top]
    headers = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    read = partial(
        pd.read_csv,
        path,
        sep=r"\s+" if separator == " " else separator,
        encoding=encoding,
        skiprows=top + 1,
        names=range(len(headers)),
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,  # "None" and "NA" are fair names for a treatment
        na_values=[""],
        dtype_backend="numpy_nullable",
        low_memory=False,
    )
    found = schema.match(headers, str(path))
    snapshot = Snapshot(path)
    sample = read(dtype=TEXT, nrows=1000)
    points = any(shows_decimal(sample[i], ".") for own in found.values() for i in own)

    def chunks(decimal: str) -> Iterator[pd.DataFrame]:
        spelled = _spelling_matters(sample, headers, found, schema, decimal)
        text = dict.fromkeys(spelled, pd.ArrowDtype(pa.string()))
        size = max(_CHUNK_ROWS * 16 // max(len(headers), 16), 1)
        with read(dtype=text, decimal=decimal, chunksize=size) as reader:
            for chunk in reader:
                chunk.index += top + 2
                if separator == " " and len(
                    short := chunk[chunk.iloc[:, -1].isna()].dropna(how="all")
                ):
                    raise InputError(
                        f"{path}, row {short.index[0]}: there are fewer values than columns. "
                        "Where spaces separate values, write a missing one as NA."
                    )
                yield chunk

    def table(decimal: str) -> Table:
        options = {x: read.keywords[x] for x in ("sep", "encoding", "skiprows", "names")}
        options |= {
            "decimal": decimal,
            "compression": "gzip" if path.suffix.lower() == ".gz" else None,
        }
        load = partial(_load_text, snapshot, options, found["action"][0])
        return gather(
            chunks(decimal), headers, schema, str(path), load, untyped=True, points=points
        )

    if schema.decimal:
        return table(schema.decimal)
    if not has_decimal_commas({name: [sample[i] for i in own] for name, own in found.items()}):
        if not (first := table(".")).commas:
            return first
        del first  # It took 1.200 for a fraction.
    return replace(table(","), commas=True)


def _load_text(
    file: Snapshot, options: dict[str, Any], action: int, places: list[int]
) -> pd.DataFrame:
    """Rows of nothing but separators count in pandas' index, and are none of the log's."""
    read = partial(pd.read_csv, index_col=False, skipinitialspace=True, low_memory=False, **options)
    frame = read(file.open(), usecols=places)
    if not frame.apply(trimmed).isna().all(axis=1).any():
        return frame
    return frame[
        read(file.open(), usecols=[action], dtype=str, na_filter=False)[action].str.strip() != ""
    ]


def _load_whole(
    read: Any, file: Snapshot, options: dict[str, Any], places: list[int]
) -> pd.DataFrame:
    return read(file.open(), **options).iloc[:, places]


def _load_parquet(file: Snapshot, names: list[str], places: list[int]) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_pandas(file.open(), columns=[names[i] for i in places])
    frame = table.to_pandas().rename(columns=str)
    indexed = {x: table[x].to_pandas().array for x in table.column_names if x not in frame}
    return frame.assign(**indexed)[[names[i] for i in places]]


def _header_line(lines: list[str], schema: Schema) -> tuple[int, str]:
    """The first line that looks most like a header, and its separator. Above it is a title."""

    def merit(choice: tuple[int, str]) -> tuple[int, ...]:
        top, separator = choice
        cells = lines[top].split(separator)
        score, marked = schema.score(cells), separator != " "
        # A title is words between spaces too, so spaces count only where nothing else does.
        return marked and score > 1, score, len(cells) > 1, -top, marked, len(cells)

    return max(((top, x) for top in range(len(lines)) for x in ",;\t| "), key=merit)


def _spelling_matters(
    sample: pd.DataFrame, headers: list[str], found: dict[str, list[int]], schema: Schema, mark: str
) -> set[int]:
    """The columns to read as text: keys, and whatever may turn out to hold labels."""
    used = {name: [headers[i].strip() for i in own] for name, own in found.items()}
    settled = {x: kind for own in schema.kinds_of(used).values() for x, kind in own.items()}
    text = {*found.get("episode", ()), *found.get("group", ())}
    for name in {"state", "action"} & {*found}:
        for j, i in enumerate(found[name]):
            kind = settled.get(used[name][j], None if "reward" in found else "label")
            cells = sample[i].str.replace(mark, ".", regex=False).to_numpy(object, na_value="")
            numbers = pd.to_numeric(cells, errors="coerce")
            if kind == "label" or not is_continuous(numbers):
                text |= {i, *found.get(f"next_{name}", [])[j : j + 1]}
    return text | {i for i in found.get("t", ()) if sample[i].str.fullmatch(SPELLED).any()}


def _spreadsheet(path: Path, schema: Schema) -> Table:
    """Hidden sheets count only if no visible one has the columns."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        check_size(str(path), n_bytes=sum(item.file_size for item in archive.infolist()))
    sheets, merits = {}, {}
    with (
        path.open("rb") as file,
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        if not book.worksheets:
            raise ValueError("it holds no sheet")
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            cells = pd.DataFrame(zip_longest(*sheet.values), dtype=object).T
            if (filled := np.flatnonzero(cells.notna().any(axis=1))).size:
                scores = [schema.score(row) for row in cells[:_HEADER_WITHIN].to_numpy()]
                sheets[sheet.title] = cells[np.argmax(scores) : filled[-1] + 1]
                merits[sheet.title] = (
                    sheet.sheet_state == "visible" and max(scores) > 1,
                    max(scores),
                )
    if not sheets:
        raise InputError(f"{path}: the file is empty.")
    name, *rivals = (name for name, merit in merits.items() if merit == max(merits.values()))
    if rivals and merits[name][1]:
        raise InputError(f"{path}: the sheets {name!r} and {rivals[0]!r} both hold data. Keep one.")
    headers, body = list(sheets[name].iloc[0].fillna("")), sheets[name].iloc[1:]
    options = {"sheet_name": name, "header": sheets[name].index[0], "engine": "calamine"}
    load = partial(_load_whole, pd.read_excel, Snapshot(path), options)
    return gather([body.set_axis(body.index + 1)], headers, schema, str(path), load)


def _json(path: Path, schema: Schema, encoding: str) -> Table:
    """An object for each row: one to a line, or all in a list."""
    with _open_text(path, encoding) as file:
        text = file.read().strip()
    if lines := not text.startswith("["):
        text = "[" + ",\n".join(line for line in text.split("\n") if line.strip()) + "]"
    rows = json.loads(text)
    del text
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: a JSON table has an object for each row.")
    frame = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1), dtype=object)
    packed = "gzip" if path.suffix.lower() == ".gz" else None
    options = {"lines": lines, "encoding": encoding, "compression": packed}
    return from_frame(
        frame, schema, str(path), partial(_load_whole, pd.read_json, Snapshot(path), options)
    )


def _parquet(path: Path, schema: Schema) -> Table:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        size = file.metadata
        check_size(str(path), rows=size.num_rows, values=size.num_rows * size.num_columns)

        def chunks() -> Iterator[pd.DataFrame]:
            row = 1
            for batch in file.iter_batches(_CHUNK_ROWS, use_threads=False):
                frame = batch.to_pandas(
                    ignore_metadata=True, use_threads=False, integer_object_nulls=True
                )
                yield frame.set_axis(frame.index + row)
                row += len(frame)

        names = file.schema_arrow.names
        return gather(
            chunks(), names, schema, str(path), partial(_load_parquet, Snapshot(path), names)
        )
