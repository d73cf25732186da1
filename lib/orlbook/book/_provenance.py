"""What a result depends on besides its parameters: code, packages and data."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from orlbook.book._kernel import kernel_threads

_PACKAGE = Path(__file__).resolve().parents[1]


def revision(book: Path) -> dict[str, Any]:
    changes = _git(book, "status", "--porcelain")
    changed = None if changes is None else bool(changes)
    return {"commit": _git(book, "rev-parse", "HEAD"), "uncommitted_changes": changed}


def machine(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Read where the notebook ran, which on a cluster is not where the command was given."""
    requirements = (line for line in metadata.requires("orlbook") or () if "extra ==" not in line)
    names = ["orlbook", *(re.split(r"[^\w-]", line)[0] for line in requirements)]
    return {
        "versions": {"python": platform.python_version()} | {n: metadata.version(n) for n in names},
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": kernel_threads(),
        "data_hashes": _data_hashes(parameters),
    }


def _data_hashes(parameters: Mapping[str, Any]) -> dict[str, str]:
    """SHA-256 of the bundled data, and of each file that a parameter names."""
    bundled = (path for path in sorted(_PACKAGE.glob("tasks/**/*")) if path.is_file())
    files = {path.name: path for path in bundled if path.suffix in (".npz", ".gz", ".csv", ".json")}
    for value in parameters.values():
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113 (never raises)
            files[value] = Path(value)
    return {name: _sha256(path) for name, path in files.items()}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _git(folder: Path, *arguments: str) -> str | None:
    if not (shutil.which("git") and (folder / ".git").exists()):
        return None
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()
