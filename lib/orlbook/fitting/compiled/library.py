"""Building the kernels of `kernels/`, once for each processor and compiler, and loading them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from orlbook._utils.errors import InputError
from orlbook._utils.files import cache_folder, replacing

SOURCES = Path(__file__).with_name("kernels")
_FLAGS = "-std=c++17 -O3 -march=native -ffp-contract=fast -fno-math-errno -fPIC"


class CannotCompileError(InputError):
    """The installation cannot compile, whatever the learner."""


def kernels() -> ctypes.CDLL:
    """The cache only saves time: whether they can be had, and what they compute, is the same."""
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++"]
    for program, *options in map(shlex.split, names):
        if found := shutil.which(program):
            return _loaded((found, *options, *_FLAGS.split()), cache_folder() / "compiled")
    raise CannotCompileError(
        "compile needs a C++ compiler, and none was found. Install g++ or clang++, or name one in "
        "the environment variable CXX."
    )


@cache
def _loaded(command: tuple[str, ...], folder: Path) -> ctypes.CDLL:
    """A file's name ends with the digest of its bytes. To load a damaged one kills the process."""
    processor = getattr(torch.cpu, "get_capabilities", platform.node)()
    sources = [path.read_bytes() for path in sorted(SOURCES.iterdir())]
    installed = Path(command[0]).stat().st_mtime
    key = _digest(repr((command, installed, sources, processor)).encode())
    with suppress(OSError):
        for path in folder.glob(f"{key}-*.so"):
            if path.stem == f"{key}-{_digest(path.read_bytes())}":
                return _load(path)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        built = Path(scratch) / "kernels.so"
        try:
            line = [*command, "-shared", str(SOURCES / "kernels.cpp"), "-o", str(built)]
            subprocess.run(line, capture_output=True, text=True, errors="replace", check=True)
            kept = folder / f"{key}-{_digest(built.read_bytes())}.so"
            with suppress(OSError), replacing(kept) as partial:
                shutil.copyfile(built, partial)
            return _load(built)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(str(getattr(error, "stderr", None) or error).split())
            message = f"{command[0]} could not build the kernels: {cause:.300}"
            raise CannotCompileError(message) from error


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.play.argtypes = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
    library.use_threads(getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None))
    return library


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
