"""Refusing a user's step whose Python would have done something else the next time."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from orlbook._utils.errors import InputError
from orlbook.fitting.compiled.recording import Recording, UnrecordableError, Work, record, replaced
from orlbook.fitting.compiled.views import Block, View
from orlbook.fitting.supply import is_recording


def checked_recording(work: Work, model: nn.Module) -> Recording:
    def attributes() -> dict[str, object]:
        parts = ((path, vars(part) | part._buffers) for path, part in model.named_modules())
        held = {f"{path}.{name}".lstrip("."): x for path, xs in parts for name, x in xs.items()}
        return {name: [*map(_marked, tree_leaves(x))] for name, x in held.items()}

    try:
        with _NoReading():
            first, before = record(work), attributes()
            second = record(work, first.inputs)
        if changed := [name for name, x in attributes().items() if x != before.get(name)]:
            raise UnrecordableError(f"its step assigns to `{min(changed, key=len)}`")
        if _described(first) != _described(second):
            raise UnrecordableError("Python gives its step other numbers each time")
    except UnrecordableError as error:
        raise InputError(
            f"{type(model).__name__} cannot be compiled: {error}. Draw with `self.noise`, write "
            "into a buffer with `copy_`, and pass in what Python computes with "
            "`orlbook.fitting.supplied`; or leave compile off."
        ) from error
    return first


def _marked(x: Any) -> Any:
    """Equal to a later mark only if nothing was assigned in its place, or to its `data`."""
    return (
        repr(x)
        if isinstance(x, int | float | str)
        else _Same(x, x.data_ptr() if isinstance(x, torch.Tensor) and not x.is_sparse else 0)
    )


@dataclass(eq=False)
class _Same:
    held: Any
    address: int

    def __eq__(self, other: Any) -> bool:
        return (
            isinstance(other, _Same) and self.held is other.held and self.address == other.address
        )


class _NoReading(TorchFunctionMode):
    """These hand over a tensor's values with no operator to record."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_recording() and getattr(func, "__name__", "") in ("tolist", "numpy", "__array__"):
            raise UnrecordableError("Python reads a tensor's value")
        return func(*args, **(kwargs or {}))


def _described(recording: Recording) -> str:
    """Blocks go by their order of appearance, and by their bytes if they came from outside."""
    numbers: dict[Block, tuple[int, int]] = {}

    def described(x: View) -> str:
        if x.block not in numbers:
            storage = None if x.block.owner is None else x.block.owner.untyped_storage()
            content = torch.empty(0, dtype=torch.uint8, device=getattr(storage, "device", "cpu"))
            content = content if storage is None else content.set_(storage)
            numbers[x.block] = len(numbers), hash(content.cpu().numpy().tobytes())
        return repr((numbers[x.block], x.offset, x.shape, x.strides, x.dtype))

    calls = ([x.operator, *x.arguments.values(), *x.results] for x in recording.calls)
    return repr(replaced([*calls, recording.outputs], View, described))
