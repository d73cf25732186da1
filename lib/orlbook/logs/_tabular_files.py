"""Files of rows and columns: delimited text, xlsx, Parquet, JSON Lines, and DataFrames."""

import csv
import gzip
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.logs._labels import plain
from orlbook.logs._schema import Schema
from orlbook.logs._table import Table, trimmed

_HEADER_WITHIN = 30
_CHUNK_ROWS = 2**18
# A comma that cannot be a thousands separator: 0,250 and 1,5 and 1234,567, but not 1,234.
_DECIMAL_COMMA = r"\s*[-+−]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?\s*"

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet", ".pq", ".jsonl", ".ndjson")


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
    except (ValueError, OSError, LookupError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from error


def read_table(path: Path, schema: Schema, *, encoding: str = "utf-8-sig") -> Table:
    suffix = suffix_of(path)
    with reading(path):
        if suffix in TEXT_SUFFIXES:
            return _delimited(path, schema, encoding)
        if suffix == ".xlsx":
            return _spreadsheet(path, schema)
        if suffix in (".parquet", ".pq"):
            return _parquet(path, schema)
        if suffix in (".jsonl", ".ndjson"):
            frame = pd.read_json(
                path, lines=True, dtype=False, precise_float=True, encoding=encoding
            )
            return from_frame(frame.set_axis(frame.index + 1), schema, str(path))
    raise InputError(f"{path}: a table must be one of {', '.join(TABLE_SUFFIXES)}.")


def from_frame(frame: pd.DataFrame, schema: Schema, source: str) -> Table:
    """Named index levels count as columns."""
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    check_size(source, rows=len(frame))
    return _gather([frame], list(frame.columns), schema, source)


def _delimited(path: Path, schema: Schema, encoding: str) -> Table:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding) as file:
        lines = [file.readline(2**20) for _ in range(_HEADER_WITHIN)]
    if not "".join(lines).strip():
        raise InputError(f"{path}: the file is empty.")
    if "\0" in lines[0]:
        raise UnicodeError("it holds zero bytes, as UTF-16 does")
    top = _header_row([re.split(r"[,;\t|]", line) for line in lines], schema)
    separator = csv.Sniffer().sniff(re.sub(r"[^,;\t|]", "", lines[top]) or ",", ",;\t|").delimiter
    headers = next(csv.reader([lines[top]], delimiter=separator, skipinitialspace=True), [])
    chunks = pd.read_csv(
        path,
        sep=separator,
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
        chunksize=max(_CHUNK_ROWS * 16 // max(len(headers), 16), 1),
    )
    with chunks:
        numbered = (chunk.set_axis(chunk.index + top + 2) for chunk in chunks)
        table = _gather(numbered, headers, schema, str(path))
    cells = (part.iloc[:1000] for parts in table.columns.values() for part in parts)
    if any(part.astype(str).str.fullmatch(_DECIMAL_COMMA).any() for part in cells):
        table.decimal = ","
    return table


def _spreadsheet(path: Path, schema: Schema) -> Table:
    with zipfile.ZipFile(path) as archive:
        check_size(str(path), n_bytes=sum(item.file_size for item in archive.infolist()))
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""]
    )
    tops = {
        name: _header_row(list(islice(sheet.to_numpy(), _HEADER_WITHIN)), schema)
        for name, sheet in sheets.items()
        if len(sheet)
    }
    if not tops:
        raise InputError(f"{path}: the file is empty.")
    scores = {name: schema.score(sheets[name].iloc[top]) for name, top in tops.items()}
    name, *rivals = (name for name, score in scores.items() if score == max(scores.values()))
    if rivals and scores[name]:
        raise InputError(f"{path}: the sheets {name!r} and {rivals[0]!r} both hold data. Keep one.")
    body = sheets[name].iloc[tops[name] + 1 :].convert_dtypes()
    headers = list(sheets[name].iloc[tops[name]].fillna(""))
    return _gather([body.set_axis(body.index + 1)], headers, schema, str(path))


def _parquet(path: Path, schema: Schema) -> Table:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        size = file.metadata
        check_size(str(path), rows=size.num_rows, values=size.num_rows * size.num_columns)

        def chunks() -> Iterator[pd.DataFrame]:
            row = 1
            for batch in file.iter_batches(_CHUNK_ROWS, use_threads=False):
                frame = batch.to_pandas(ignore_metadata=True, use_threads=False)
                yield frame.set_axis(frame.index + row)
                row += len(frame)

        return _gather(chunks(), file.schema_arrow.names, schema, str(path))


def _header_row(rows: Sequence[Iterable[object]], schema: Schema) -> int:
    """The first of the rows that look most like a header; what stands above it is a title."""
    return int(np.argmax([schema.score(row) for row in rows]))


def _gather(
    chunks: Iterable[pd.DataFrame], headers: Sequence[object], schema: Schema, source: str
) -> Table:
    """Keep the columns we use and the rows that are not blank."""
    found = schema.match(headers, source)
    pieces: dict[int, list[pd.Series]] = {i: [] for positions in found.values() for i in positions}
    rows, n_rows, n_blank = [], 0, 0
    for chunk in chunks:
        if (blank := _blank_rows(chunk, found["action"][0])).any():
            chunk, n_blank = chunk[~blank], n_blank + int(blank.sum())
        n_rows += len(chunk)
        check_size(source, rows=n_rows, values=n_rows * len(pieces))
        rows.append(chunk.index)
        for i, parts in pieces.items():
            parts.append(_slim(chunk.iloc[:, i]))
    if not n_rows:
        raise InputError(f"{source}: there is a header but no rows.")
    whole = {
        i: pd.concat(pieces.pop(i), ignore_index=True).rename(str(headers[i]).strip())
        for i in list(pieces)
    }
    table = Table(source, {}, rows[0].append(rows[1:]), notes=schema.near_misses(headers, found))
    _name_columns(table, whole, found)
    if n_blank:
        table.notes.append(f"Blank rows skipped: {n_blank:,}.")
    return table


def _slim(column: pd.Series) -> pd.Series:
    """A copy in the narrowest exact type, so that the reader's own buffers can be reused."""
    return pd.to_numeric(column, downcast="integer") if column.dtype.kind == "i" else column.copy()


def _blank_rows(chunk: pd.DataFrame, witness: int) -> np.ndarray:
    blank = trimmed(chunk.iloc[:, witness]).isna().to_numpy(copy=True)
    if blank.any():
        blank[blank.copy()] = chunk[blank].apply(trimmed).isna().all(axis=1)
    return blank


def _name_columns(
    table: Table, whole: Mapping[int, pd.Series], found: Mapping[str, list[int]]
) -> None:
    for name, positions in found.items():
        parts = [whole[i] for i in positions]
        if re.fullmatch(rf"{plain(name)}\d+", plain(parts[0].name)):
            table.vectors.add(name)
        if len(parts) == 1 and isinstance(parts[0].iloc[0], list | tuple | np.ndarray):
            table.vectors.add(name)
            parts = _spread(table, parts[0])
        table.columns[name] = parts


def _spread(table: Table, column: pd.Series) -> list[pd.Series]:
    """A column whose cells are lists, as one column per entry."""
    size = len(column.iloc[0])
    ragged = column.str.len().fillna(-1) != size
    table.reject(column, ragged, f"{{}} does not have {size} entries, as the first row has.")
    entries = pd.DataFrame(column.tolist())
    return [entries[i].rename(f"{column.name}[{i}]") for i in entries]
