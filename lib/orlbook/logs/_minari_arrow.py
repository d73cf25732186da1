"""Minari's Arrow and Parquet storage: a folder for each episode, whose last row pads the steps."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.logs._minari import Episodes, declared

_COLUMNS = ["observations", "actions", "rewards", "terminations", "truncations"]


def files_in(folder: Path) -> dict[int, Path]:
    """Find the episodes' files.

    Args:
        folder: A data set's `data`.

    Returns:
        Each by its episode's number. Empty for any other folder.
    """
    files = (path for kind in ("arrow", "parquet") for path in folder.glob(f"*/part-0.{kind}"))
    return {int(path.parent.name): path for path in files if path.parent.name.isdecimal()}


def read_episodes(files: Mapping[int, Path], metadata: Mapping[str, Any], source: str) -> Episodes:
    """Read the episodes.

    Args:
        files: From `files_in`.
        metadata: The data set's, which tells a tuple from a dictionary with digits for keys.
        source: The folder, for messages.

    Returns:
        Arrays under the paths that the HDF5 storage gives them.

    Raises:
        InputError: If a file is damaged, or they are too large together.
    """
    import pyarrow as pa
    import pyarrow.dataset

    paths = {
        path.replace("/_index_", "/"): path
        for name in ("observations", "actions")
        for path in declared(metadata, name)
    }
    if not paths:
        raise InputError(f"{source}: there is no metadata.json to declare the episodes' spaces.")
    rows = values = 0
    episodes: Episodes = {}
    try:
        opened = {}
        for number, path in files.items():
            opened[number] = data = pyarrow.dataset.dataset(path, format=path.suffix[1:])
            rows += (n := data.count_rows())
            values += n * sum(_width(data.schema.field(name).type) for name in _COLUMNS)
        check_size(source, rows=rows - len(files), values=values)
        for number, data in opened.items():
            path, table = files[number], data.to_table(columns=_COLUMNS)
            table.validate(full=True)
            episodes[number] = {
                paths.get(part, part): array
                for name in _COLUMNS
                for part, array in _arrays(name, table[name][: len(table) - (name != _COLUMNS[0])])
            }
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return episodes


def _width(kind: Any) -> int:
    return getattr(kind, "list_size", 1) * (sum(_width(x.type) for x in _fields(kind)) or 1)


def _fields(kind: Any) -> list[Any]:
    return [kind.field(i) for i in range(kind.num_fields)]


def _arrays(path: str, column: Any) -> Iterator[tuple[str, np.ndarray]]:
    import pyarrow as pa

    if pa.types.is_struct(column.type):
        for field, part in zip(_fields(column.type), column.flatten(), strict=True):
            yield from _arrays(f"{path}/{field.name}", part)
    elif pa.types.is_fixed_size_list(column.type):
        values = column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
        yield path, values.reshape(len(column), column.type.list_size)
    else:
        yield path, column.to_numpy()
