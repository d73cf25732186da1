"""From a step in Python to a program in machine code, which is kept between processes.

A program goes by all that it was made from, so a process that finds it never imports the compiler.
"""

import ctypes
import hashlib
import platform
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from orlbook._utils.errors import InputError
from orlbook._utils.files import cache_folder, replacing
from orlbook.fitting.compiled import building, layer
from orlbook.fitting.compiled.tracing import Trace, trace

Work = Callable[[], Sequence[Tensor]]


def compiled(work: Work, untried: nn.Module | None) -> Work:
    """A function that does `work` again, on the same tensors."""
    step = trace(work) if untried is None else _checked_trace(work, untried)
    tensors, sources, device = step.tensors, step.sources, step.tensors[0].device
    if device.type == "cpu":
        layer.fuse_layers(step.module)
        ctypes.CDLL(_cached(".so", building.kernel), ctypes.RTLD_GLOBAL)
        # Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise each
        # step of a large batch takes its pages from the system anew, which costs a fifth more.
        torch.empty(31 << 20, dtype=torch.uint8)
    forms = [(x.shape, x.stride(), x.dtype, x.device) for x in tensors + step.examples]
    gpu = device.type == "cuda" and torch.cuda.get_device_name(device)
    build = partial(building.program, step)
    path = _cached(".pt2", build, step.module.code, forms, torch.get_num_threads(), gpu)
    run = torch._C._aoti.AOTIModelPackageLoader(path, "model", True, 1, -1).boxed_run
    return lambda: run([*tensors, *[source() for source in sources]])


def _cached(suffix: str, build: Callable[[Path], None], *made_from: object) -> str:
    processor = getattr(torch.cpu, "get_capabilities", platform.node)()
    key = repr((made_from, layer.SOURCE, building.OPTIONS, torch.__version__, processor))
    path = cache_folder() / "compiled" / (hashlib.sha256(key.encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        with building.explained(path), replacing(path) as temporary:
            build(temporary)
    return str(path)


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
