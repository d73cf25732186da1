"""An output folder: one writer at a time, and nothing in it lost without a word."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from orlbook._utils.errors import InputError

EARLIER = re.compile(r"earlier_(\d+)")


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
def holding(folder: Path, lock_name: str, *, quiet: bool = False) -> Iterator[None]:
    """Wait until no other process or thread holds the folder. A killed holder frees it."""
    from filelock import FileLock, Timeout

    make_writable(folder)
    path = folder.resolve() / lock_name
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not quiet:
            notice(f"another run is writing to {folder}. Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                path.unlink()
        lock.release()


def new_earlier_folder(folder: Path) -> Path:
    """An empty `earlier_N` inside the folder, numbered after those that it has."""
    taken = (int(found[1]) for x in folder.iterdir() if (found := EARLIER.fullmatch(x.name)))
    for number in count(max(taken, default=0) + 1):
        with suppress(FileExistsError):
            (earlier := folder / f"earlier_{number}").mkdir()
            break
    return earlier


def earlier_folders(folder: Path) -> list[Path]:
    """The latest first."""
    numbered = {int(found[1]): x for x in folder.iterdir() if (found := EARLIER.fullmatch(x.name))}
    return [numbered[number] for number in sorted(numbered, reverse=True)]


def move(names: Iterable[str], source: Path, target: Path) -> None:
    """Those of these relative paths that exist go to the same places under `target`."""
    for name in names:
        if (source / name).exists():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.move(source / name, target / name)
