"""Where a recorded tensor lies: a block of memory, and a way to walk it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(eq=False)
class Block:
    """Some bytes. They are those of `owner`, or else the step makes them and they end with it."""

    size: int
    owner: Tensor | None = None


@dataclass(frozen=True)
class View:
    """The offset and the strides count entries."""

    block: Block
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, x: Tensor, block: Block | None = None) -> "View":
        block = block or Block(x.untyped_storage().nbytes(), x)
        return cls(block, int(x.storage_offset()), tuple(x.shape), x.stride(), x.dtype)

    @classmethod
    def new(cls, shape: Sequence[int]) -> "View":
        """Dense float32."""
        return cls(Block(4 * math.prod(shape)), 0, tuple(shape), _dense(shape), torch.float32)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """Its axes, from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        """Whether it is float32, and its entries follow each other."""
        axes = zip(self.shape, self.strides, _dense(self.shape), strict=True)
        return self.dtype == torch.float32 and all(n == 1 or a == b for n, a, b in axes)

    def permute(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def expand(self, shape: Sequence[int]) -> "View":
        own = (0 if n == 1 else x for n, x in zip(self.shape, self.strides, strict=True))
        return replace(
            self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(self.shape)), *own)
        )


def _dense(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
