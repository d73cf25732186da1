"""From recorded calls to instructions for the kernels. A call with no kernel is left to torch."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from orlbook.fitting.compiled.library import SOURCES
from orlbook.fitting.compiled.recording import Call, Recording
from orlbook.fitting.compiled.views import Block, View

AXES = 6
TYPES = torch.float32, torch.bool, torch.int64
_NO_BOUND = {"min": -math.inf, "max": math.inf}


@dataclass(eq=False)
class Instruction:
    """A kernel's first `n_written` operands are its results."""

    kernel: str
    sizes: Sequence[int]
    operands: list[View | None]
    numbers: Sequence[float] = ()
    n_written: int = 1

    @property
    def reads(self) -> list[View]:
        return [*filter(None, self.operands[self.n_written :])]

    @property
    def writes(self) -> list[View]:
        return [*filter(None, self.operands[: self.n_written])]


Step = Instruction | Call


def lower(recording: Recording) -> list[Step]:
    epsilons: dict[Block, float] = {}
    return [step for call in recording.calls for step in _lowered(call, epsilons)]


def _lowered(call: Call, epsilons: dict[Block, float]) -> Iterator[Step]:
    views = [*call.reads, *call.writes]
    name, types = call.name.removesuffix("_"), {x.dtype for x in views}
    given: list[Any] = [_NO_BOUND.get(key) if x is None else x for key, x in call.arguments.items()]
    if not any(x.count for x in call.writes):
        return
    if "out" in call.arguments or any(len(x.shape) > AXES or not x.count for x in views):
        yield call
    elif name in ("copy", "clone", "_to_copy", "fill", "zero") and types <= {*TYPES}:
        source = given[0] if name in ("clone", "_to_copy") else [*given, 0][1]
        (out,) = call.writes
        yield _copy(out, source if isinstance(source, View) else _number(source, out.dtype))
    elif name in _formulas() and types <= {*TYPES[:2]} and not any(type(x) is str for x in given):
        yield from _entrywise(name, call.writes[0], given)
    elif types != {torch.float32}:
        yield call
    elif name in ("sum", "mean", "amax", "amin"):
        yield from _reduction(name, call.writes[0], given[0], call.arguments.get("dim"))
    elif call.name in ("bmm", "baddbmm", "mm", "addmm"):
        yield _product(call)
    elif name.startswith("native_layer_norm"):
        yield from _layer_norm(call, epsilons)
    elif name == "_fused_adam":
        yield from _adam(call)
    else:
        yield call


@cache
def _formulas() -> set[str]:
    return set(re.findall(r"^FORMULA\((\w+)", (SOURCES / "formulas.h").read_text("utf-8"), re.M))


def _number(value: Any, dtype: torch.dtype = torch.float32) -> View:
    return View.of(torch.tensor(value or 0, dtype=dtype))


def _copy(to: View, source: View) -> Instruction:
    """Neighboring axes become one where both sides allow it."""
    source, axes = source.expand(to.shape), [(1, 0, 0)] * AXES
    for axis in to.order:
        n, a, b = to.shape[axis], to.strides[axis], source.strides[axis]
        if n > 1:
            axes.append((n * axes.pop()[0] if axes[-1][1:] == (n * a, n * b) else n, a, b))
    sizes, *strides = zip(*axes[-AXES:], strict=True)
    pairs = zip((to, source), strides, strict=True)
    return Instruction("copy", sizes, [replace(x, shape=sizes, strides=own) for x, own in pairs])


def _densely(x: View, steps: list[Step]) -> View:
    """It, or a dense float32 copy that a further step makes."""
    if x.is_dense:
        return x
    steps.append(_copy(dense := View.new(x.shape), x))
    return dense


def _entrywise(name: str, out: View, given: Sequence[Any]) -> list[Step]:
    steps, order, operands = list[Step](), out.order, list[View | None]()
    for x in given:
        x = (x if isinstance(x, View) else _number(x)).expand(out.shape).permute(order)
        if x.dtype == torch.float32 and not any(x.strides):
            operands.append(replace(x, strides=(0,)))
        else:
            operands.append(replace(_densely(x, steps), strides=(1,)))
    out = out.permute(order)
    result = out if out.is_dense else View.new(out.shape)
    steps.append(Instruction(f"formula_{name}", [out.count], [result, *operands]))
    return steps if result is out else [*steps, _copy(out, result)]


def _reduction(name: str, out: View, x: View, dim: Sequence[int] | None) -> list[Step]:
    """The kernel takes [outer, n, inner], where the kept axes are in the order of the result's."""
    steps, rank = list[Step](), len(x.shape)
    gone = {axis % rank for axis in dim} if dim and rank else set(range(rank))
    kept = [axis for axis in range(rank) if axis not in gone]
    reduced = [axis for axis in x.order if axis in gone]
    cuts = range(len(kept) + 1)
    cut = next((i for i in cuts if x.permute([*kept[:i], *reduced, *kept[i:]]).is_dense), 0)
    groups = kept[:cut], reduced, kept[cut:]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    x = _densely(x.permute([axis for group in groups for axis in group]), steps)
    result = out if out.is_dense else View.new(out.shape)
    kernel, factor = ("sum", 1 / sizes[1]) if name == "mean" else (name, 1)
    steps.append(Instruction(kernel, sizes, [result, x], [factor]))
    return steps if result is out else [*steps, _copy(out, result)]


def _product(call: Call) -> Step:
    *bias, x, weight = (x.expand((1,) * (3 - len(x.shape)) + x.shape) for x in call.reads)
    (out,) = call.writes
    if any(call.arguments.get(name, 1) != 1 for name in ("alpha", "beta")) or not out.is_dense:
        return call
    shape = *x.shape[:2], weight.shape[2]
    operands = [out.expand(shape), x, weight, bias[0].expand(shape) if bias else None, None]
    return Instruction("product", [*x.shape, shape[2]], operands, [False, False])


def _layer_norm(call: Call, epsilons: dict[Block, float]) -> list[Step]:
    """The kernel's gradient finds the mean and the spread again. Any other reader gets torch's."""
    given, (out, *statistics) = call.arguments, call.results
    epsilons |= {x.block: given["eps"] for x in statistics if x and "eps" in given}
    epsilon = given["eps"] if "eps" in given else epsilons.get(given["mean"].block)
    plain = given["weight"] is given["bias"] is None and len(given["normalized_shape"]) == 1
    if not (plain and out and out.is_dense) or epsilon is None:
        return [call]
    steps: list[Step] = [replace(call, results=[None, *statistics])]
    operands = [x and _densely(x, steps) for x in (out, given["input"], given.get("grad_out"))]
    sizes = math.prod(out.shape[:-1]), out.shape[-1]
    return [*steps, Instruction("layer_norm", sizes, operands, [epsilon, False])]


def _adam(call: Call) -> list[Step]:
    given, names = call.arguments, ("self", "exp_avgs", "exp_avg_sqs", "grads", "state_steps")
    plain = not any(given[name] for name in ("weight_decay", "amsgrad", "maximize", "grad_scale"))
    if not (plain and all(x.is_dense for x in call.reads)):
        return [call]
    rate = given["lr"] if isinstance(given["lr"], View) else _number(given["lr"])
    numbers = [given[name] for name in ("beta1", "beta2", "eps")]
    return [
        Instruction("adam", [tensors[0].count], [*tensors, rate], numbers, n_written=3)
        for tensors in zip(*(given[name] for name in names), strict=True)
    ]
