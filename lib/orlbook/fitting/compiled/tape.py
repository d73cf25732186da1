"""Replaying a recording on the CPU: runs of kernels, with torch's own operators in between."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from orlbook.fitting.compiled import planning
from orlbook.fitting.compiled.library import kernels
from orlbook.fitting.compiled.lowering import AXES, TYPES, Instruction, lower
from orlbook.fitting.compiled.recording import Call, Recording, flattened, replaced
from orlbook.fitting.compiled.views import View


class _Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int64),
        ("strides", ctypes.c_int64 * AXES),
    )


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("sizes", ctypes.c_int64 * AXES),
        ("numbers", ctypes.c_double * 4),
        ("operands", _Operand * 6),
    )


class Tape:
    """Calling it makes the recorded calls again, and returns outputs that the next call overwrites.

    Attributes:
        steps: What it does.
    """

    def __init__(self, recording: Recording) -> None:
        outputs, self._kernels = recording.outputs, kernels()
        fused = planning.fused(planning.needed(lower(recording), outputs), outputs)
        self.steps = planning.with_sparse_inputs_marked(fused)
        self._starts, size = planning.placed(self.steps, outputs)
        self._memory = torch.zeros(size, dtype=torch.uint8, device="cpu")
        self._storages: list[torch.UntypedStorage] = []  # kept alive for the kernels' pointers
        self._outputs, self._parts = [*map(self._tensor, outputs)], list[Callable[[], Any]]()
        for by_torch, run in groupby(self.steps, lambda step: isinstance(step, Call)):
            steps: list[Any] = list(run)
            self._parts += map(self._by_torch, steps) if by_torch else [self._by_kernels(steps)]

    def __call__(self) -> Sequence[Tensor]:
        for part in self._parts:
            part()
        return self._outputs

    def _by_kernels(self, steps: Sequence[Instruction]) -> Callable[[], None]:
        tape, play = (_Instruction * len(steps))(), self._kernels.play
        for step, entry in zip(steps, tape, strict=True):
            entry.kernel = ctypes.cast(getattr(self._kernels, step.kernel), ctypes.c_void_p)
            entry.sizes, entry.numbers = tuple(step.sizes), tuple(step.numbers)
            for x, operand in zip(step.operands, entry.operands, strict=False):
                if x is not None:
                    storage, start = self._place(x)
                    self._storages.append(storage)
                    operand.data = storage.data_ptr() + start * x.dtype.itemsize
                    operand.type, operand.strides = TYPES.index(x.dtype), x.strides[:AXES]
        return lambda: play(tape, len(steps), torch.get_num_threads())

    def _by_torch(self, call: Call) -> Callable[[], None]:
        given = {name: replaced(x, View, self._tensor) for name, x in call.arguments.items()}
        schema = call.operator._schema.arguments
        positional = [given.pop(x.name) for x in schema if not x.kwarg_only]
        operator = partial(call.operator, *positional, **given)
        places = [None if x is None else self._tensor(x) for x in call.results]

        def run() -> None:
            for place, result in zip(places, flattened([operator()]), strict=True):
                if place is not None:
                    place.copy_(result)

        return run

    def _place(self, x: View) -> tuple[torch.UntypedStorage, int]:
        if x.block.owner is not None:
            return x.block.owner.untyped_storage(), x.offset
        return self._memory.untyped_storage(), self._starts[x.block] // x.dtype.itemsize + x.offset

    def _tensor(self, x: View) -> Tensor:
        return torch.empty(0, dtype=x.dtype, device="cpu").set_(*self._place(x), x.shape, x.strides)
