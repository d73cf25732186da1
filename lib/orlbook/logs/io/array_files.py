"""Opening files of named arrays, npz and HDF5, and telling which layout they hold."""

import gzip
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_size
from orlbook.logs.io import d3rlpy, minari
from orlbook.logs.io.array_table import from_arrays
from orlbook.logs.parsing.schema import Schema
from orlbook.logs.parsing.table import Table

SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")
_MINARI_FILE = "main_data.hdf5"
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, LookupError, ValueError, TypeError),
    *(zlib.error, zipfile.BadZipFile, TokenError, SyntaxError),
)


def read(path: Path, schema: Schema) -> Table:
    """Read a file of arrays.

    Args:
        path: A file with one of `SUFFIXES`, or the folder of a Minari data set.
        schema: The columns to look for.

    Returns:
        One row per step.

    Raises:
        InputError: If the file is damaged, too large, or not a log.
    """
    if path.is_dir():
        return _folder(path, schema)
    with _blaming(path):
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return _flat(_members(archive, str(path)), schema, str(path))
        with _open_hdf5(path) as file:
            arrays = _datasets(file)
            if episodes := minari.episodes_among(arrays):
                # Other writers use this layout too, and their metadata mean something else.
                theirs = path.name.startswith(_MINARI_FILE)
                metadata = dict(file.attrs) | minari.metadata_in(path.parent) if theirs else {}
                return minari.to_table(episodes, metadata, schema, str(path))
            return _flat(arrays, schema, str(path))


def _folder(path: Path, schema: Schema) -> Table:
    for folder in path / "data", path:
        if files := sorted(folder.glob(f"{_MINARI_FILE}*")):
            return read(files[0], schema)
        with _blaming(folder):
            if parts := minari.files_in(folder):
                metadata = minari.metadata_in(folder)
                episodes = minari.read_episodes(parts, metadata, str(folder))
                return minari.to_table(episodes, metadata, schema, str(folder))
    raise InputError(
        f"{path} is a folder, but not a Minari data set: it has no data/main_data.hdf5, and no "
        "episodes such as data/0/part-0.arrow."
    )


def _flat(arrays: dict[str, Any], schema: Schema, source: str) -> Table:
    reader = d3rlpy.to_table if d3rlpy.is_dump(arrays) else from_arrays
    return reader(arrays, schema, source)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, PermissionError, BlockingIOError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not what its name says: {error}") from error


class _Member:
    """An array of an npz file whose header alone has been read, as h5py holds its own."""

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


def _members(archive: zipfile.ZipFile, source: str) -> dict[str, _Member]:
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    members = {name.removesuffix(".npy"): _Member(archive, name) for name in names}
    if pickled := [name for name, member in members.items() if member.dtype.hasobject]:
        raise InputError(
            f"{source}: {pickled[0]!r} holds Python objects. Object arrays cannot be loaded, since "
            "unpickling can run code. Save numbers or text."
        )
    return members


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    if path.suffix.lower() != ".gz":
        with h5py.File(path, "r") as file:
            yield file
        return
    with gzip.open(path) as packed, tempfile.TemporaryFile() as unpacked:
        while unpacked.write(packed.read(2**20)):
            check_size(str(path), n_bytes=unpacked.tell())
        with h5py.File(unpacked, "r") as file:
            yield file


def _datasets(group: Any) -> dict[str, Any]:
    """Every array under a group, by its path, unread."""
    import h5py

    found: dict[str, Any] = {}
    group.visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
