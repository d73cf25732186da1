"""HDF5 files: flat arrays, a dump of d3rlpy 2, or Minari's episodes."""

from pathlib import Path

from orlbook.logs.io import d3rlpy, minari
from orlbook.logs.io.arrays import from_arrays, open_hdf5
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table


def read(path: Path, schema: Schema) -> Table:
    with open_hdf5(path) as (arrays, _):
        if not minari.episodes_among(arrays):
            reader = d3rlpy.to_table if d3rlpy.is_dump(arrays) else from_arrays
            return reader(arrays, schema, str(path))
    return minari.read(path, schema)
