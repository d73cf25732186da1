"""Operators that are recorded as several simpler ones, each of which has a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Any:
    first = parts[0]
    if any((x.dtype, x.ndim) != (first.dtype, first.ndim) for x in parts):
        return NotImplemented
    shape, sizes = list(first.shape), [x.shape[dim] for x in parts]
    shape[dim] = sum(sizes)
    whole = first.new_empty(shape)
    for place, part in zip(whole.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return whole


def _power(x: Tensor, exponent: float) -> Any:
    if not x.is_floating_point() or exponent not in (1, 2):
        return NotImplemented
    return x * x if exponent == 2 else x.clone()


def _scattered(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def backward(gradient: Tensor, shape: Sequence[int], *place: int) -> Tensor:
        whole = gradient.new_zeros(shape)
        view(whole, *place).copy_(gradient)
        return whole

    return backward


def _logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    top = x.amax(list(dim), keepdim=True)
    top = top.masked_fill(top.abs() == torch.inf, 0)
    found = (x - top).exp().sum(list(dim), keepdim=True).log() + top
    return found if keepdim else found.squeeze(list(dim))


def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shares = (x - x.amax(dim, keepdim=True)).exp()
    return shares / shares.sum(dim, keepdim=True)


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    x = x - x.amax(dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()


def _count(counts: Sequence[Tensor], number: float) -> None:
    for x in counts:
        x.add_(number)


# One that returns NotImplemented is recorded as it is.
SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.cat.default: _cat,
    aten.stack.default: lambda parts, dim=0: _cat([x.unsqueeze(dim) for x in parts], dim),
    aten.pow.Tensor_Scalar: _power,
    aten.select_backward.default: _scattered(aten.select.int),
    aten.slice_backward.default: _scattered(aten.slice.Tensor),
    aten.logsumexp.default: _logsumexp,
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten._softmax_backward_data.default: lambda g, y, dim, _: y * (g - (g * y).sum(dim, True)),
    aten._log_softmax_backward_data.default: lambda g, y, dim, _: g - y.exp() * g.sum(dim, True),
    aten._foreach_add_.Scalar: _count,
    aten._efficientzerotensor.default: torch.zeros,
}
