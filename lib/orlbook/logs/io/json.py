"""JSON with an object for each row: one to a line, or all in a list."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook.logs.parsing.gather import gather
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table
from orlbook.logs.source import Snapshot


def read(path: Path, schema: Schema) -> Table:
    """pandas would round long ids and turn 007 into 7, so it reads only the user's view."""
    with (file := Snapshot(path)).text(schema.encoding) as data:
        text = data.read().strip()
    if lines := not text.startswith("["):
        text = "[" + ",\n".join(line for line in text.split("\n") if line.strip()) + "]"
    rows = json.loads(text)
    del text
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: a JSON table has an object for each row.")
    frame = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1), dtype=object)
    table = gather([frame], list(frame), schema, str(path))
    return table.keep(partial(_load, file, schema.encoding, lines))


def _load(file: Snapshot, encoding: str, lines: bool, places: list[int]) -> Iterator[pd.DataFrame]:
    with file.text(encoding) as data:
        try:
            yield pd.read_json(data, lines=lines).iloc[:, places]
        except ValueError as error:
            raise InputError(
                f"pandas cannot read the log's file: {error}. Pass a DataFrame instead."
            ) from error
