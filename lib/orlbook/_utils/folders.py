"""An output folder: one writer at a time, and nothing in it lost without a word."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orlbook._utils.errors import InputError

EARLIER = re.compile(r"earlier_\d+")


def notice(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr, flush=True)


def make_writable(folder: Path) -> None:
    """Make the folder and try it, before any work is done whose result it could not take."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"the folder {folder} cannot be made: {error.strerror}") from error
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"the folder {folder} cannot be written: {error.strerror}") from error


@contextmanager
def holding(folder: Path, lock_name: str) -> Iterator[None]:
    """Wait until no other process or thread holds the folder. A killed holder frees it."""
    from filelock import FileLock, Timeout

    make_writable(folder)
    path = folder.resolve() / lock_name
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notice(f"another run is writing to {folder}. Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                path.unlink()
        lock.release()


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Move those of these files that exist to a new `earlier_N`."""
    if names := [name for name in names if (folder / name).exists()]:
        earlier = new_earlier_folder(folder)
        move(names, folder, earlier)
        notice(f"moved {', '.join(names)} to {earlier}.")


def new_earlier_folder(folder: Path) -> Path:
    number = max(map(_number, earlier_folders(folder)), default=0) + 1
    (earlier := folder / f"earlier_{number}").mkdir()
    return earlier


def earlier_folders(folder: Path) -> list[Path]:
    """The latest first."""
    found = (path for path in folder.iterdir() if EARLIER.fullmatch(path.name))
    return sorted(found, key=_number, reverse=True)


def move(names: Iterable[str], source: Path, target: Path) -> None:
    """Those of these relative paths that exist go to the same places under `target`."""
    for name in names:
        if (source / name).exists():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.move(source / name, target / name)


def _number(earlier: Path) -> int:
    return int(earlier.name.removeprefix("earlier_"))
