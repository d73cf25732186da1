"""Which steps are compiled, and the programs that take them."""

import os
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor, nn

from orlbook._utils.errors import InputError
from orlbook._utils.folders import notice

Compile = bool | Literal["auto"]
# Recording takes about as long as this many eager steps. A rule that goes by a step's number, and
# not by a run's length, gives the same result however the run is divided up.
EAGER_STEPS = 50
_TESTED_TORCH = (2, 10), (2, 14)


def check_compile(compile: Any) -> None:
    if compile not in (True, False, "auto"):
        raise InputError(f"compile must be True, False or 'auto', got {compile!r}")


class Programs:
    """One trainer's programs. A step's Python runs only once for each of them.

    Args:
        compile: `auto` compiles on a CPU, after the first few steps, if the installation can.
        device: That of the step.
        untried: A module whose code is not known to be fit for replaying. It is checked if
            `compile` is True, and never compiled unasked.
    """

    def __init__(self, compile: Compile, device: torch.device, untried: nn.Module | None) -> None:
        check_compile(compile)
        unasked = device.type == "cpu" and untried is None
        self._compile = False if compile == "auto" and not unasked else compile
        self._device, self._untried = device, untried
        self._programs: dict[Hashable, Program] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A program points to the tensors that it was recorded on, and a copy has others."""
        return vars(self) | {"_programs": {}}

    def covers(self, step: int) -> bool:
        """Whether that step, counted from 0, is compiled."""
        if self._compile != "auto":
            return bool(self._compile)
        if step < EAGER_STEPS:
            return False
        return bool(self._programs) or _can_compile(torch.__version__, os.environ.get("CXX"))

    def forget_stale(self) -> None:
        self._programs = {key: x for key, x in self._programs.items() if x.is_in_place()}

    def run(self, key: Hashable, work: Any) -> Sequence[Tensor]:
        if key not in self._programs:
            self._programs[key] = Program(work, self._device, self._untried)
        return self._programs[key]()


class Program:
    """Each call does `work` again, on the same tensors, with new values from its sources."""

    def __init__(self, work: Any, device: torch.device, untried: nn.Module | None = None) -> None:
        from orlbook.fitting.compiled import checks, cuda, library, recording, tape

        on_cuda = device.type == "cuda"
        if not on_cuda:
            library.kernels()
        with cuda.side_stream(device) if on_cuda else nullcontext():
            step = checks.checked_recording(work, untried) if untried else recording.record(work)
        self._replay = cuda.captured(work, step.inputs, device) if on_cuda else tape.Tape(step)
        self._supplies, self._filled = list(zip(step.inputs, step.sources, strict=True)), True
        owners = {x.block: x.block.owner for call in step.calls for x in call.reads}.values()
        self._places = [(x, x.data_ptr()) for x in owners if x is not None]

    def __call__(self) -> Sequence[Tensor]:
        for place, source in () if self._filled else self._supplies:
            place.copy_(source().detach())
        self._filled = False
        return [x.clone() for x in self._replay()]

    def is_in_place(self) -> bool:
        """Sharing a tensor with another process moves it, for one."""
        return all(x.data_ptr() == address for x, address in self._places)


@cache
def _can_compile(version: str, compiler: str | None) -> bool:
    """Tried once, and so said once, for each version of torch and value of CXX."""
    from orlbook.fitting.compiled.library import CannotCompileError, kernels

    oldest, newest = _TESTED_TORCH
    try:
        if not oldest <= tuple(map(int, version.split(".")[:2])) <= newest:
            raise CannotCompileError(f"compile is untested with torch {version}.")
        kernels()
    except CannotCompileError as error:
        notice(f"training is not compiled, and takes several times as long: {error}")
        return False
    return True
