"""Wide float32 layers through oneDNN, on processors where that doubles their speed.

Torch's default products leave AVX-512 unused on AMD processors. Its public routes to oneDNN copy
away the gain at our batch sizes, so this one calls the operator that `torch.compile` emits.
`torch.backends.mkldnn.enabled = False` turns it off. Compiled steps use `_layer.cpp` instead.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_PROCESSOR = getattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": ""})()["cpu_name"]
_PAYS = AVAILABLE and "AMD" in _PROCESSOR and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below this many rows, inputs or outputs, the call costs more than it saves.
_SMALLEST = 128


def pays(x: Tensor, weight: Tensor) -> bool:
    return (
        _PAYS
        and min(x.shape[1], *weight.shape[1:]) >= _SMALLEST
        and x.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
    )


def layer(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`torch.baddbmm`, for a bias of one row per member."""
    return _Layer.apply(x, weight.detach(), bias, _WeightGradient.apply(x.detach(), weight))


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """[members, n, k] times [members, k, m]."""
    rows = [None] * len(left) if bias is None else bias[:, 0]
    members = zip(left, right.mT, rows, strict=True)
    return torch.stack([torch.ops.mkldnn._linear_pointwise(*x, "none", [], "") for x in members])


class _Layer(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, _: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return product(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        of_x = product(slope, weight.mT) if ctx.needs_input_grad[0] else None
        return of_x, None, slope.sum(1, keepdim=True), slope


class _WeightGradient(Function):
    """A node of its own, which autograd skips when an actor's loss passes through a critic."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.new_empty(()).expand(*x.shape[:2], weight.shape[2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        return None, product(x.mT, slope)
