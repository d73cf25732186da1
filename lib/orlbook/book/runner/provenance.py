"""What a notebook's result depends on besides its parameters: code, packages and data."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from orlbook._utils.folders import EARLIER
from orlbook._utils.run_store import (
    DATA_SUFFIXES,
    LOCK,
    PACKAGE,
    RUNS,
    hash_of,
    hash_of_file,
    sources_hash,
)
from orlbook.book.kernel import kernel_threads

TABLES = RESULTS, CLAIMS, MANIFEST = "results.csv", "claims.csv", "manifest.json"


def revision(book: Path) -> dict[str, Any]:
    changes = _git(book, "status", "--porcelain")
    changed = None if changes is None else bool(changes)
    return {"commit": _git(book, "rev-parse", "HEAD"), "uncommitted_changes": changed}


def machine(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Read where the notebook runs, which on a cluster is not where the command was given."""
    requirements = (line for line in metadata.requires("orlbook") or () if "extra ==" not in line)
    names = ["orlbook", *(re.split(r"[^\w-]", line)[0] for line in requirements)]
    bundled = (path for path in sorted(PACKAGE.glob("tasks/**/*")) if path.suffix in DATA_SUFFIXES)
    named = {text: found for text in texts_in(parameters) if (found := hash_of_input(text))}
    return {
        "versions": {"python": platform.python_version()} | {n: metadata.version(n) for n in names},
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": kernel_threads(),
        "sources_hash": sources_hash(),
        "data_hashes": {path.name: hash_of_file(path) for path in bundled} | named,
    }


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def hash_of_input(text: str) -> str | None:
    """Of the file or folder that a parameter's text names. `.` and `/` are taken for mere text."""
    try:
        path = Path(text).expanduser().resolve()
        if path.is_file():
            return hash_of_file(path)
        if path.is_dir() and not Path.cwd().is_relative_to(path):
            files = {x.relative_to(path).as_posix(): hash_of_file(x) for x in _files_in(path)}
            return hash_of(files) if files else None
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
            names[:] = sorted(x for x in names if x[0] != "." and not (in_use and _is_output(x)))
        folders[:] = [name for name in folders if Path(parent, name).resolve() not in seen]
        yield from (path for name in files if (path := Path(parent, name)).is_file())


def _is_output(name: str) -> bool:
    return name in (RUNS, *TABLES) or name.endswith(".ipynb") or bool(EARLIER.fullmatch(name))


def _git(folder: Path, *arguments: str) -> str | None:
    if not (shutil.which("git") and (folder / ".git").exists()):
        return None
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()
