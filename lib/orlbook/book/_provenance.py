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

_PACKAGE = Path(__file__).resolve().parents[1]


def environment(book: Path) -> dict[str, Any]:
    requirements = (line for line in metadata.requires("orlbook") or () if "extra ==" not in line)
    names = ["orlbook", *(re.split(r"[^\w-]", line)[0] for line in requirements)]
    changes = _git(book, "status", "--porcelain")
    return {
        "versions": {
            "python": platform.python_version(),
            **{n: metadata.version(n) for n in names},
        },
        "platform": f"{platform.system()} {platform.machine()}",
        "commit": _git(book, "rev-parse", "HEAD"),
        "uncommitted_changes": None if changes is None else bool(changes),
    }


def data_hashes(parameters: Mapping[str, Any]) -> dict[str, str]:
    """SHA-256 of the bundled data, and of each file that a parameter names."""
    bundled = (path for path in sorted(_PACKAGE.glob("tasks/**/*")) if path.is_file())
    files = {path.name: path for path in bundled if path.suffix in (".npz", ".gz", ".csv")}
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
