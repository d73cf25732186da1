"""What a result depends on besides its parameters: code, packages and data."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from orlbook.book.kernel import kernel_threads
from orlbook.book.runner.layout import LOCK, is_output

_PACKAGE = Path(__file__).resolve().parents[2]
_SOURCE_SUFFIXES = (".py", ".cpp", ".html")


def revision(book: Path) -> dict[str, Any]:
    changes = _git(book, "status", "--porcelain")
    changed = None if changes is None else bool(changes)
    return {"commit": _git(book, "rev-parse", "HEAD"), "uncommitted_changes": changed}


def machine(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Read where the notebook runs, which on a cluster is not where the command was given."""
    requirements = (line for line in metadata.requires("orlbook") or () if "extra ==" not in line)
    names = ["orlbook", *(re.split(r"[^\w-]", line)[0] for line in requirements)]
    named = {text: found for text in _texts(parameters) if (found := _hash_of_input(text))}
    return {
        "versions": {"python": platform.python_version()} | {n: metadata.version(n) for n in names},
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": kernel_threads(),
        "sources_hash": sources_hash(),
        "data_hashes": _bundled_hashes() | named,
    }


def sources_hash() -> str:
    """Of the library's source files. A wheel, which also holds the chapters, gives a clone's."""
    files = (path for path in _files_in(_PACKAGE) if path.suffix in _SOURCE_SUFFIXES)
    return _hash_of_tree(_PACKAGE, (x for x in files if not x.is_relative_to(_PACKAGE / "_book")))


def code_of(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Present:
    """The library and the data as they are now, to hold records against. Each file is read once."""

    def __init__(self) -> None:
        self._sources, self._bundled = sources_hash(), _bundled_hashes()
        self._input = cache(_hash_of_input)

    def change_since(self, record: Mapping[str, Any]) -> str | None:
        """In words, what the run used that has changed since."""
        for name, then in record.get("data_hashes", {}).items():
            if self._now(name, record) not in (then, None):
                return f"{name} has changed"
        return None if record.get("sources_hash") == self._sources else "the library has changed"

    def missing(self, record: Mapping[str, Any]) -> list[str]:
        """The files that the run read, and that cannot be found from here."""
        return [name for name in record.get("data_hashes", {}) if not self._now(name, record)]

    def _now(self, name: str, record: Mapping[str, Any]) -> str | None:
        named = name in _texts(record["parameters"])
        return (named and self._input(name)) or self._bundled.get(name)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _bundled_hashes() -> dict[str, str]:
    files = (path for path in sorted(_PACKAGE.glob("tasks/**/*")) if path.is_file())
    return {x.name: _sha256(x) for x in files if x.suffix in (".npz", ".gz", ".csv", ".json")}


def _hash_of_input(text: str) -> str | None:
    """Of the file or folder that a parameter's text names. `.` and `/` are taken for mere text."""
    try:
        path = Path(text).expanduser().resolve()
        if path.is_file():
            return _sha256(path)
        if path.is_dir() and not Path.cwd().is_relative_to(path):
            files = list(_files_in(path))
            return _hash_of_tree(path, files) if files else None
    except (OSError, ValueError, RuntimeError):  # no path at all, or one that we may not read
        pass
    return None


def _files_in(root: Path) -> Iterator[Path]:
    """All but hidden files, and what a running command is itself writing."""
    seen = set()
    for parent, folders, files in os.walk(root, followlinks=True):
        seen.add(Path(parent).resolve())
        in_use = LOCK in files
        for names in folders, files:
            names[:] = sorted(x for x in names if x[0] != "." and not (in_use and is_output(x)))
        folders[:] = [name for name in folders if Path(parent, name).resolve() not in seen]
        yield from (path for name in files if (path := Path(parent, name)).is_file())


def _hash_of_tree(root: Path, files: Iterable[Path]) -> str:
    return hash_of({path.relative_to(root).as_posix(): _sha256(path) for path in files})


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _git(folder: Path, *arguments: str) -> str | None:
    if not (shutil.which("git") and (folder / ".git").exists()):
        return None
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()
