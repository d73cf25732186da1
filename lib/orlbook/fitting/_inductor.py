"""From a step in Python to machine code, by torch's compiler, which keeps it between processes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch._inductor import exc, standalone_compile
from torch._inductor.cpp_builder import get_cpp_compiler

from orlbook._errors import InputError
from orlbook.fitting import _layer
from orlbook.fitting._tracing import Trace, trace

Work = Callable[[], Sequence[Tensor]]
_ON_THE_CPU = {
    "cpp_wrapper": True,  # no Python between two kernels
    "max_pointwise_cat_inputs": 0,  # joining by copying is vectorized, and by choosing is not
    "size_asserts": False,
}


def check_compiler() -> None:
    try:
        get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        raise InputError(
            "compile needs a C++ compiler, and none was found. Install g++ or clang++, or name one "
            "in the environment variable CXX, or leave compile off."
        ) from error


def compiled(work: Work, untried: nn.Module | None) -> Work:
    """A function that does `work` again, on the same tensors."""
    step = trace(work) if untried is None else _checked_trace(work, untried)
    module, tensors, sources, options = step.module, step.tensors, step.sources, {}
    if tensors[0].is_cpu:
        _layer.load()
        _layer.fuse_layers(module.graph)
        module.recompile()
        options = _ON_THE_CPU
    with torch.no_grad():
        program = standalone_compile(
            module,
            [*tensors, *step.examples],
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )
    return lambda: program(*tensors, *[source() for source in sources])


def _checked_trace(work: Work, model: nn.Module) -> Trace:
    """Refuses a step that Python's side of it would have changed from one time to the next."""

    def attributes() -> dict[str, object]:
        parts = ((path, vars(part) | part._buffers) for path, part in model.named_modules())
        return {f"{path}.{name}".lstrip("."): x for path, xs in parts for name, x in xs.items()}

    def refusal(cause: str) -> InputError:
        return InputError(
            f"{type(model).__name__} cannot be compiled: {cause}. Draw with `self.noise`, write "
            "into a buffer with `copy_`, and pass in what Python computes with "
            "`orlbook.fitting.supplied`; or leave compile off."
        )

    before = attributes()
    try:
        first, second = trace(work), trace(work)
    except (RuntimeError, AttributeError) as error:
        raise refusal(f"its step does more than tensor operations ({error!s:.150})") from error
    if changed := [name for name, x in attributes().items() if x is not before.get(name)]:
        raise refusal(f"its step assigns to `{changed[0]}`")
    if not first.matches(second):
        raise refusal("Python gives its step other numbers each time")
    return first
