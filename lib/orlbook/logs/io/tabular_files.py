"""What policy tables still import."""

from dataclasses import replace
from pathlib import Path

from orlbook.logs.io import read
from orlbook.logs.parsing import gather
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table

from_frame, reading = gather.from_frame, read.reading


def read_table(path: Path, schema: Schema, *, encoding: str) -> Table:
    return read.read_table(path, replace(schema, encoding=encoding))
