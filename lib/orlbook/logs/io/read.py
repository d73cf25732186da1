"""One entry point for every kind of log."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from orlbook._utils import archive
from orlbook._utils.errors import InputError, suggest
from orlbook.logs.frames import as_frame
from orlbook.logs.io import array_files, storage
from orlbook.logs.io.tabular_files import TABLE_SUFFIXES, from_frame, read_table, reading, suffix_of
from orlbook.logs.log import Log
from orlbook.logs.parsing.assemble import assemble
from orlbook.logs.parsing.schema import LOG_COLUMNS, ColumnMap, Schema
from orlbook.logs.parsing.table import Table

LogLike: TypeAlias = Log | pd.DataFrame | str | PathLike[str]


def read_log(
    source: LogLike,
    *,
    columns: ColumnMap | None = None,
    group: str | None = None,
    encoding: str = "utf-8-sig",
    kinds: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    drop_missing: bool = False,
) -> Log:
    """Read logged decisions, one row per step.

    The columns are `episode`, `t`, `state`, `action`, `reward`, `next_state`, `terminated`,
    `truncated`, `behavior_prob` and `target_prob`; vectors are `state_0`, `state_1` and so on.
    `allowed_X` says whether the action X could be taken. Only `action` and `reward` are required,
    and other columns are ignored.

    Args:
        source: A DataFrame; a CSV, TSV, xlsx, Parquet, JSON, npz or HDF5 file; or the
            folder of a Minari data set.
        columns: Our names mapped to yours, as in `{"episode": "patient"}`. A list makes a vector,
            or a compound key such as `{"episode": ["user", "day"]}`.
        group: A column, such as the person, whose episodes are not independent of each other.
        encoding: Of a text file.
        kinds: `label` or `number` for doubtful columns of the state or the action, by your headers
            or by our names, as in `{"plan": "label", "action": "number"}`.
        decimal: `.` or `,`. By default it is a point, unless a cell such as 0,5 shows otherwise.
        date_format: The layout of the dates in `t`, in `strptime` codes such as `%d/%m/%y`.
        drop_missing: Leave out each episode in which a row lacks the reward.

    Returns:
        The log, whose `notes` tell of anything that was skipped or assumed.

    Raises:
        InputError: With the file, the column and the row at fault.
    """
    for name, given in ("columns", columns), ("kinds", kinds):
        if not isinstance(given, Mapping | None):
            raise InputError(f"{name} is a dict keyed by the names of columns, got {given!r}")
    renamed = {**(columns or {}), **({"group": group} if group else {})}
    schema = Schema(LOG_COLUMNS, ("action", "reward"), renamed, kinds or {}, decimal)
    table = _open(source, schema, encoding)
    if isinstance(table, Log):
        if renamed or kinds:
            raise InputError(
                f"{table.source} is already a log: its columns cannot be renamed or given kinds."
            )
        return table
    table.decimal = decimal
    _settle_kinds(table, schema)
    return assemble(table, mapped=renamed, date_format=date_format, drop_missing=drop_missing)


def _open(source: LogLike, schema: Schema, encoding: str) -> Table | Log:
    if isinstance(source, Log):
        return source
    if not isinstance(source, str | PathLike):
        if (frame := as_frame(source)) is None:
            raise InputError(f"a log is a path or a DataFrame, got {type(source).__name__}")
        return from_frame(frame, schema, "the DataFrame")

    path = Path(source)
    suffix = suffix_of(path)
    if suffix in TABLE_SUFFIXES and not path.is_dir():
        return replace(read_table(path, schema, encoding=encoding), suffix=suffix)
    with reading(path):
        if not path.is_dir() and suffix not in array_files.SUFFIXES:
            known = ", ".join((*TABLE_SUFFIXES, *array_files.SUFFIXES))
            raise InputError(f"{path}: the format is unknown. A log is one of {known}.")
        if suffix == ".npz" and archive.holds(path, "log"):
            return _saved(path)
        return array_files.read(path, schema)


def _settle_kinds(table: Table, schema: Schema) -> None:
    used = {name: [str(part.name) for part in parts] for name, parts in table.columns.items()}
    known = [*(header for headers in used.values() for header in headers), *table.unused, *used]
    for key, settled in schema.kinds_of(used).items():
        if not settled and key not in known:
            hint = suggest(str(key), dict.fromkeys(known))
            raise InputError(f"{table.source}: there is no column {key!r} to give a kind. {hint}")
        if not settled:
            table.notes.append(f"{key!r} was given a kind, but is not in the state or the action.")
        table.kinds |= settled


def _saved(path: Path) -> Log:
    with archive.reading(path, "log") as (header, arrays):
        try:
            return Log(**storage.fields(header, arrays), source=str(path))
        except InputError as error:
            raise ValueError(error) from error
