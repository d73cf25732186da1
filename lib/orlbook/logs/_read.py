"""One entry point for every kind of log."""

from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from orlbook import _archive
from orlbook._errors import InputError
from orlbook.logs import _array_files, _storage
from orlbook.logs._assemble import assemble
from orlbook.logs._log import Log
from orlbook.logs._schema import LOG_COLUMNS, ColumnMap, Schema
from orlbook.logs._tabular_files import TABLE_SUFFIXES, from_frame, read_table, reading, suffix_of

LogLike: TypeAlias = Log | pd.DataFrame | str | PathLike[str]


def read_log(
    source: LogLike,
    *,
    columns: ColumnMap | None = None,
    group: str | None = None,
    encoding: str = "utf-8-sig",
) -> Log:
    """Read logged decisions, one row per step.

    The columns are `episode`, `t`, `state`, `action`, `reward`, `next_state`, `terminated`,
    `truncated`, `behavior_prob` and `target_prob`; vectors are `state_0`, `state_1` and so on.
    Only `action` and `reward` are required, and other columns are ignored.

    Args:
        source: A DataFrame; a CSV, TSV, xlsx, Parquet, JSON Lines, npz or HDF5 file; or the
            folder of a Minari data set.
        columns: Our names mapped to yours, as in `{"episode": "patient"}`. A list makes a vector,
            or a compound key such as `{"episode": ["user", "day"]}`.
        group: A column, such as the person, whose episodes are not independent of each other.
        encoding: Of a text file.

    Raises:
        InputError: With the file, the column and the row at fault.
    """
    renamed = {**(columns or {}), **({"group": group} if group else {})}
    schema = Schema(LOG_COLUMNS, ("action", "reward"), renamed)
    if isinstance(source, pd.DataFrame):
        return assemble(from_frame(source, schema, "the DataFrame"))
    if isinstance(source, Log):
        return _as_it_is(source, renamed)
    if not isinstance(source, str | PathLike):
        raise InputError(f"a log is a path or a DataFrame, got {type(source).__name__}")

    path = Path(source)
    suffix = suffix_of(path)
    if suffix in TABLE_SUFFIXES and not path.is_dir():
        return assemble(read_table(path, schema, encoding=encoding))
    with reading(path):
        if not path.is_dir() and suffix not in _array_files.SUFFIXES:
            known = ", ".join((*TABLE_SUFFIXES, *_array_files.SUFFIXES))
            raise InputError(f"{path}: the format is unknown. A log is one of {known}.")
        if suffix == ".npz" and _archive.holds(path, "log"):
            return _as_it_is(_saved(path), renamed)
        table = _array_files.read(path, schema)
    return assemble(table)


def _saved(path: Path) -> Log:
    with _archive.reading(path, "log") as (header, arrays):
        try:
            return Log(**_storage.fields(header, arrays), source=str(path))
        except InputError as error:
            raise ValueError(error) from error


def _as_it_is(log: Log, renamed: ColumnMap) -> Log:
    if renamed:
        raise InputError(f"{log.source} is already a log: its columns cannot be renamed.")
    return log
