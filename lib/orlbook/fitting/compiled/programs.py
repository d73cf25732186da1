"""Which steps are compiled, and the programs that take them."""

import os
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import cache
from operator import is_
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
        model: The module whose code the step runs. A change to it makes a new recording. If it has
            a user's code or hooks, it is checked when `compile` is True, and not compiled unasked.
    """

    def __init__(self, compile: Compile, device: torch.device, model: nn.Module | None) -> None:
        check_compile(compile)
        self._compile = compile if compile != "auto" or device.type == "cpu" else False
        self._device, self._ours = device, True
        self._model = nn.Module() if model is None else model
        self._programs: dict[Hashable, Program] = {}
        self._made_with: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        """A program points to the tensors that it was recorded on, and a copy has others."""
        return vars(self) | {"_programs": {}, "_made_with": []}

    def covers(self, step: int) -> bool:
        """Whether that step, counted from 0, is compiled."""
        if self._compile != "auto":
            return bool(self._compile)
        if step < EAGER_STEPS or not self._ours:
            return False
        return bool(self._programs) or _can_compile(torch.__version__, os.environ.get("CXX"))

    def forget_stale(self) -> None:
        """Whatever a user did since the last steps must count in the next."""
        if not self._compile:
            return
        parts = [*self._model.modules()]
        held = (
            x for part in parts for x in (vars(part) | part._parameters | part._buffers).values()
        )
        now = [
            torch.is_autocast_enabled(self._device.type),
            *(x for x in held if type(x) is not int),
        ]
        same = len(now) == len(self._made_with) and all(map(is_, now, self._made_with))
        self._programs = {key: x for key, x in self._programs.items() if same and x.is_in_place()}
        self._made_with, self._ours = now, all(map(_is_ours, parts))

    def run(self, key: Hashable, work: Any) -> Sequence[Tensor]:
        if key not in self._programs:
            self._programs[key] = Program(work, self._device, None if self._ours else self._model)
        return self._programs[key]()


class Program:
    """Each call does `work` again, on the same tensors, with new values from its sources."""

    def __init__(self, work: Any, device: torch.device, untried: nn.Module | None = None) -> None:
        from orlbook.fitting.compiled import checks, cuda, library, recording, tape

        on_cuda = device.type == "cuda"
        if not on_cuda:  # so that a missing compiler shows before any draw is used up
            library.kernels()
        with cuda.side_stream(device) if on_cuda else nullcontext():
            step = (
                checks.checked_recording(work, untried)
                if untried is not None
                else recording.record(work)
            )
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


def _is_ours(part: nn.Module) -> bool:
    hooks: list[Any] = [part._forward_hooks, part._forward_pre_hooks, part._backward_hooks]
    hooks += [x._backward_hooks for x in part._parameters.values() if x is not None]
    return type(part).__module__.startswith(("orlbook.", "torch.")) and not any(hooks)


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
