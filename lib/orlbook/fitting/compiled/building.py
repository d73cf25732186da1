"""The calls to torch's compiler, AOTInductor, which is imported late, as that takes seconds."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from orlbook._utils.errors import InputError
from orlbook.fitting.compiled import layer
from orlbook.fitting.compiled.tracing import Trace

OPTIONS = {
    "max_pointwise_cat_inputs": 0,  # joining by copying is vectorized, and by choosing is not
    "size_asserts": False,
}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns what the user can mend into a message."""
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
        yield
    except exc.InvalidCxxCompiler as error:
        raise InputError(
            "compile needs a C++ compiler, and none was found. Install g++ or clang++, or name one "
            "in the environment variable CXX, or leave compile off."
        ) from error
    except OSError as error:
        raise InputError(
            f"compiled code cannot be kept in {path.parent}: {error.strerror}. Name another folder "
            "in the environment variable ORLBOOK_CACHE."
        ) from error


def kernel(path: Path) -> None:
    from torch._inductor.codecache import CppCodeCache

    class Linked(CppCodeCache):
        cpp_compile_command_flags = {"include_pytorch": True, "shared": True}  # noqa: RUF012

    library = Linked.load_async(layer.SOURCE, extra_flags=["-ffp-contract=fast"])()
    shutil.copyfile(library._name, path)


def program(step: Trace, path: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    options: dict[str, Any] = OPTIONS | {"aot_inductor.custom_ops_to_c_shims": layer.DECLARATIONS}
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        exported = torch.export.export(step.module, (*step.tensors, *step.examples))
        aoti_compile_and_package(exported, package_path=str(path), inductor_configs=options)
