"""From a step in Python to a program in machine code, which is kept between processes.

A program goes by all that it was made from, so a process that finds it never imports the compiler,
AOTInductor, which takes seconds.
"""

import ctypes
import hashlib
import platform
import shutil
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from orlbook._utils.errors import InputError
from orlbook._utils.files import cache_folder
from orlbook.fitting.compiled import layer
from orlbook.fitting.compiled.tracing import Trace, checked_trace, trace

Work = Callable[[], Sequence[Tensor]]
_OPTIONS = {
    "max_pointwise_cat_inputs": 0,  # joining by copying is vectorized, and by choosing is not
    "size_asserts": False,
}


def compiled(work: Work, untried: nn.Module | None) -> Work:
    """A function that does `work` again, on the same tensors."""
    step = trace(work) if untried is None else checked_trace(work, untried)
    tensors, sources, device = step.tensors, step.sources, step.tensors[0].device
    if device.type == "cpu":
        layer.fuse_layers(step.module)
        ctypes.CDLL(_cached(".so", _build_kernel), ctypes.RTLD_GLOBAL)
        # Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise each
        # step of a large batch takes its pages from the system anew, which costs a fifth more.
        torch.empty(31 << 20, dtype=torch.uint8)
    forms = [(x.shape, x.stride(), x.dtype, x.device) for x in tensors + step.examples]
    gpu = device.type == "cuda" and torch.cuda.get_device_name(device)
    build = partial(_build_program, step)
    path = _cached(".pt2", build, step.module.code, forms, torch.get_num_threads(), gpu)
    run = torch._C._aoti.AOTIModelPackageLoader(path, "model", True, 1, -1).boxed_run
    return lambda: run([*tensors, *[source() for source in sources]])


def _cached(suffix: str, build: Callable[[Path], None], *made_from: object) -> str:
    """A file's name ends with the digest of its bytes. To load a damaged one kills the process."""
    processor = getattr(torch.cpu, "get_capabilities", platform.node)()
    key = _digest(repr((made_from, layer.SOURCE, _OPTIONS, torch.__version__, processor)).encode())
    folder = cache_folder() / "compiled"

    def name_for(file: Path) -> Path:
        return folder / f"{key}-{_digest(file.read_bytes())}{suffix}"

    try:
        for path in folder.glob(f"{key}-*{suffix}"):
            if path == name_for(path):
                return str(path)
        _check_compiler()
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            build(built := Path(scratch) / f"built{suffix}")
            return str(built.replace(name_for(built)))
    except OSError as error:
        raise InputError(
            f"compiled code cannot be kept in {folder}: {error.strerror}. Name another folder in "
            "the environment variable ORLBOOK_CACHE."
        ) from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _check_compiler() -> None:
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        raise InputError(
            "compile needs a C++ compiler, and none was found. Install g++ or clang++, or name one "
            "in the environment variable CXX, or leave compile off."
        ) from error


def _build_kernel(path: Path) -> None:
    from torch._inductor.codecache import CppCodeCache

    class Linked(CppCodeCache):
        cpp_compile_command_flags = {"include_pytorch": True, "shared": True}  # noqa: RUF012

    library = Linked.load_async(layer.SOURCE, extra_flags=["-ffp-contract=fast"])()
    shutil.copyfile(library._name, path)


def _build_program(step: Trace, path: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    options: dict[str, Any] = _OPTIONS | {"aot_inductor.custom_ops_to_c_shims": layer.DECLARATIONS}
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        exported = torch.export.export(step.module, (*step.tensors, *step.examples))
        aoti_compile_and_package(exported, package_path=str(path), inductor_configs=options)
