"""Saved policies and checkpoints: one npz archive of arrays with a JSON header, and no pickle."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from orlbook._errors import InputError
from orlbook._files import replacing
from orlbook._limits import check_size

FORMAT_VERSION = 1
_DAMAGE = (KeyError, ValueError, TypeError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)

T = TypeVar("T")


def write(
    path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Tensor | np.ndarray]
) -> None:
    plain = {f"orlbook_{kind}": np.array(json.dumps({"format_version": FORMAT_VERSION, **header}))}
    for name, x in arrays.items():
        array = x.detach().cpu().numpy() if isinstance(x, Tensor) else x
        plain[name] = array.astype(str) if array.dtype == object else array
    try:
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **plain)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """The header and the arrays. Whatever the block finds missing or misshapen is the file's."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(str(path), n_bytes=sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop(f"orlbook_{kind}").item())
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has {kind} format {header['format_version']}, and this orlbook reads up "
                f"to {FORMAT_VERSION}. Upgrade orlbook."
            )
        yield header, arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a {kind} that orlbook saved.") from error


def nest(**groups: Mapping[str, T]) -> dict[str, T]:
    return {f"{group}/{name}": x for group, items in groups.items() for name, x in items.items()}


def section(items: Mapping[str, T], group: str) -> dict[str, T]:
    prefix = f"{group}/"
    return {name.removeprefix(prefix): x for name, x in items.items() if name.startswith(prefix)}
