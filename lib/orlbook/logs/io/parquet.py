"""A Parquet file, or a folder of them, which may be partitioned as in `day=3/part-0.parquet`."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.parsing.gather import CHUNK_ROWS, gather
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import Snapshot


def read(path: Path, schema: Schema) -> Table:
    import pyarrow as pa

    data, skipped = _dataset(file := Snapshot(path))
    names = [x for x in data.schema.names if not x.startswith("__index_level_")]
    check_size(str(path), rows=(n_rows := data.count_rows()), values=n_rows * len(names))
    described = (data.schema.pandas_metadata or {}).get("columns", ())
    # Parquet forgets that integers were categories, but pandas wrote it down.
    coded = {x["field_name"] for x in described if x["pandas_type"] == "categorical"}
    labels = dict.fromkeys(coded.intersection(names), "category")

    def chunks() -> Iterator[pd.DataFrame]:
        row = 1
        for batch in _batches(data, names):
            frame = batch.to_pandas(
                ignore_metadata=True, use_threads=False, integer_object_nulls=True
            )
            yield frame.set_axis(frame.index + row).astype(labels)
            row += len(frame)

    table = gather(chunks(), names, schema, str(path))
    pa.default_memory_pool().release_unused()
    if skipped:
        table.notes.append(f"Files that are not Parquet were not read: {', '.join(skipped[:5])}.")
    return table.keep(partial(_load, file, names))


def _batches(data: Any, names: list[str]) -> Iterator[Any]:
    """In order. A scan of more than one group of rows would read far ahead."""
    for part in (x for file in data.get_fragments() for x in file.split_by_row_group()):
        options = {"batch_size": CHUNK_ROWS, "batch_readahead": 0, "use_threads": False}
        yield from part.to_batches(data.schema, columns=names, **options)


def _load(file: Snapshot, names: list[str], places: list[int]) -> Iterator[pd.DataFrame]:
    data, wanted = _dataset(file)[0], [names[i] for i in places]
    index = (data.schema.pandas_metadata or {}).get("index_columns", ())
    table = data.to_table(columns=[*{*wanted, *(x for x in index if isinstance(x, str))}])
    frame = table.to_pandas().rename(columns=str)
    yield frame.assign(**{x: table[x].to_pandas().array for x in wanted if x not in frame})[wanted]


def _dataset(file: Snapshot) -> tuple[Any, list[str]]:
    """Its parts in the order of their names, with part-2 before part-10; and any other files."""
    import pyarrow as pa
    from pyarrow import dataset

    if (held := file.held) is not None:
        part = dataset.ParquetFileFormat().make_fragment(pa.py_buffer(held))
        return dataset.FileSystemDataset([part], part.physical_schema, part.format), []
    if (path := file.unchanged()).is_file():
        return dataset.dataset(path, format="parquet"), []
    files = [x for x in path.rglob("*") if x.is_file()]
    files = [x for x in files if not re.search(r"(^|/)[._]", x.relative_to(path).as_posix())]
    parts = [str(x) for x in files if x.suffix.lower() in (".parquet", ".pq")]
    if not parts:
        raise InputError(f"{path} is a folder, but not a Minari data set nor one of Parquet files.")
    parts.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    opened = partial(dataset.dataset, parts, partitioning="hive", partition_base_dir=str(path))
    data = opened()
    schemas = [data.schema, *(part.physical_schema for part in data.get_fragments())]
    data = opened(schema=pa.unify_schemas(schemas, promote_options="permissive"))
    return data, sorted(x.name for x in files if x.suffix.lower() not in (".parquet", ".pq"))
