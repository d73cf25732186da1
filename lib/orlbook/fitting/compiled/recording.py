"""Taking a step once, to write down its tensor operations, and then undoing it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from orlbook.fitting.compiled.spelling import SPELLINGS
from orlbook.fitting.compiled.views import Block, View
from orlbook.fitting.supply import Source, standing_in

Work = Callable[[], Sequence[Tensor]]
aten = torch.ops.aten
_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_CONSTANT = {"arange", "eye", "linspace", "scalar_tensor", "lift_fresh"} | {
    form.format(name) for name in ("zeros", "ones", "full") for form in ("{}", "new_{}", "{}_like")
}


class UnrecordableError(RuntimeError):
    """The step's operations would not be the same the next time."""


@dataclass(eq=False)
class Call:
    """One operator. Its `arguments` are all that it takes, by name, with views for tensors.

    Attributes:
        results: What it made, or None in the place of anything else that it returned.
        changed: The arguments that it wrote into.
    """

    operator: Any
    arguments: dict[str, Any]
    results: list[View | None]
    changed: list[View]

    @property
    def name(self) -> str:
        return str(self.operator.overloadpacket.__name__)

    @property
    def reads(self) -> list[View]:
        return [x for x in flattened(self.arguments.values()) if isinstance(x, View)]

    @property
    def writes(self) -> list[View]:
        return [*filter(None, self.results), *self.changed]


@dataclass(eq=False)
class Recording:
    """Fill each of `inputs` from its source, and make the calls: the step's are then `outputs`."""

    calls: list[Call] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)


def record(work: Work, drawn: Sequence[Tensor] = ()) -> Recording:
    """Each source is called once, unless its value is among those `drawn`. No tensor is changed."""
    recorder = _Recorder()
    found = recorder.recording

    def stand_in(source: Source) -> Tensor:
        with recorder.paused():
            value = drawn[len(found.inputs)] if len(found.inputs) < len(drawn) else source()
            found.sources.append(source)
            found.inputs.append(value.detach().clone(memory_format=torch.contiguous_format))
        return found.inputs[-1]

    try:
        with standing_in(stand_in), recorder:
            outputs = work()
    finally:
        with torch.no_grad():
            for x, before in reversed(recorder.overwritten):
                x.copy_(before)
    found.outputs = [recorder.view(x) for x in outputs]
    return found


def flattened(values: Any) -> Iterator[Any]:
    for x in values:
        yield from x if isinstance(x, list | tuple) else [x]


def replaced(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """An operator's argument, with the function of each thing of that kind in the thing's place."""
    if isinstance(value, list | tuple):
        return [replaced(x, kind, function) for x in value]
    return function(value) if isinstance(value, kind) else value


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.recording, self._paused = Recording(), False
        self.overwritten: list[tuple[Tensor, Tensor]] = []
        self._blocks: dict[StorageWeakRef, Block] = {}

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        try:
            with standing_in(None):
                yield
        finally:
            self._paused = False

    def view(self, x: Tensor, *, made: bool = False) -> View:
        if x.layout != torch.strided or x.is_complex():
            raise UnrecordableError("it has a sparse or complex tensor")
        storage = x.untyped_storage()
        block = self._blocks.setdefault(StorageWeakRef(storage), Block(0, None if made else x))
        block.size = max(block.size, storage.nbytes())
        return View.of(x, block)

    def _dispatch(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if self._paused or (operator.is_view and name != "lift_fresh"):
            return operator(*args, **kwargs)
        _check(operator, args)
        if operator in SPELLINGS:
            with self:
                if (spelled := SPELLINGS[operator](*args, **kwargs)) is not NotImplemented:
                    return spelled
        if name in _CONSTANT and "out" not in kwargs:
            constant = operator(*args, **kwargs)
            with self:
                return constant.clone()
        schema = operator._schema.arguments
        given = {x.name: x.default_value for x in schema}
        given |= dict(zip(given, args, strict=False)) | kwargs
        written = (given[x.name] for x in schema if x.alias_info and x.alias_info.is_write)
        changed = [] if torch.Tag.inplace_view in operator.tags else [*flattened(written)]
        if name.endswith("batch_norm"):  # it does not declare these
            changed += [x for key, x in given.items() if "running" in key and x is not None]
        arguments = {key: replaced(x, Tensor, self.view) for key, x in given.items()}
        self.overwritten += [
            (x, x.clone()) for x in changed if self.view(x).block.owner is not None
        ]
        result = operator(*args, **kwargs)
        results = [self._made(x) for x in flattened([result])]
        if name not in _EMPTY and (changed or any(results)):
            call = Call(operator, arguments, results, [self.view(x) for x in changed])
            self.recording.calls.append(call)
        return result

    def _made(self, x: Any) -> View | None:
        new = isinstance(x, Tensor) and StorageWeakRef(x.untyped_storage()) not in self._blocks
        return self.view(x, made=True) if new else None


# In the class's body, torch would wrap it in code that imports dynamo, which takes over a second.
_Recorder.__torch_dispatch__ = _Recorder._dispatch  # type: ignore[method-assign,assignment]


def _check(operator: Any, args: Sequence[Any]) -> None:
    if torch.Tag.data_dependent_output in operator.tags:
        raise UnrecordableError(
            "Python reads a tensor's value, as `if`, `float` and `one_hot` do, and a distribution "
            "without `validate_args=False`"
        )
    by_numbers = operator is aten.index.Tensor and all(
        x is None or x.dtype != torch.bool for x in args[1]
    )
    if torch.Tag.dynamic_output_shape in operator.tags and not by_numbers:
        raise UnrecordableError(f"the shape that {operator} gives depends on values")
