"""NumPy's archives. Only the arrays that are used are read, and nothing is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError
from orlbook.logs.io.arrays import from_arrays
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table


def read(path: Path, schema: Schema) -> Table:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        members = {name.removesuffix(".npy"): _Member(archive, name) for name in names}
        if pickled := [name for name, member in members.items() if member.dtype.hasobject]:
            raise InputError(
                f"{path}: {pickled[0]!r} holds Python objects. Object arrays cannot be loaded, "
                "since unpickling can run code. Save numbers or text."
            )
        return from_arrays(members, schema, str(path))


class _Member:
    """An array whose header alone has been read, as h5py holds its own."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(file)
            else:
                self.shape, _, self.dtype = np.lib.format.read_array_header_2_0(file)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._archive.open(self._name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
