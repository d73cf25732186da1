"""Saved logs, policies and checkpoints: an npz archive of arrays with a JSON header, and no pickle.

From version 2 the header lists the arrays, so that the loss of an optional one shows as damage.
An array of Python objects, such as labels, is stored as the bytes of its JSON.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.files import replacing
from orlbook._utils.limits import check_size
from orlbook._utils.migrations import VERSIONS, upgrade

_DAMAGE = (
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError),
    *(EOFError, zipfile.BadZipFile, zlib.error),
)

T = TypeVar("T")


def write(
    path: Path,
    kind: str,
    header: Mapping[str, Any],
    arrays: Mapping[str, Tensor | np.ndarray],
    *,
    compress: bool = False,
) -> None:
    plain = {
        name: x.detach().cpu().numpy() if isinstance(x, Tensor) else np.asarray(x)
        for name, x in arrays.items()
    }
    listed = {name: "json" if x.dtype == object else "array" for name, x in plain.items()}
    for name in (name for name, form in listed.items() if form == "json"):
        plain[name] = np.frombuffer(_json(plain[name]).encode(), np.uint8)
    about = {"format_version": VERSIONS[kind], **header, "arrays": listed}
    plain[f"orlbook_{kind}"] = np.array(_json(about))
    with replacing(path) as temporary, temporary.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **plain)


def save(path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """`write`, where a folder that cannot be written is the user's to mend."""
    try:
        write(path, kind, header, arrays)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error


def holds(path: Path, kind: str) -> bool:
    with zipfile.ZipFile(path) as archive:
        return f"orlbook_{kind}.npy" in archive.namelist()


@contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """The header and the arrays. Whatever the block finds missing or misshapen is the file's."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(str(path), n_bytes=sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop(f"orlbook_{kind}").item())
        if header["format_version"] > VERSIONS[kind]:
            raise InputError(
                f"{path} has {kind} format {header['format_version']}, and this orlbook reads up "
                f"to {VERSIONS[kind]}. Upgrade orlbook."
            )
        if header["format_version"] > 1:
            arrays = {name: _opened(arrays[name], form) for name, form in header["arrays"].items()}
        upgrade(kind, header, arrays)
        yield header, arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise InputError(f"{path} is beyond the size limit: {error}") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a {kind} that orlbook saved.") from error


def nest(**groups: Mapping[str, T]) -> dict[str, T]:
    return {f"{group}/{name}": x for group, items in groups.items() for name, x in items.items()}


def section(items: Mapping[str, T], group: str) -> dict[str, T]:
    prefix = f"{group}/"
    return {name.removeprefix(prefix): x for name, x in items.items() if name.startswith(prefix)}


def _json(item: Any) -> str:
    return json.dumps(item, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


def _opened(array: np.ndarray, form: str) -> np.ndarray:
    return np.array(json.loads(array.tobytes()), dtype=object) if form == "json" else array
