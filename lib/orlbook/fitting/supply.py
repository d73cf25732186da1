"""The one door through which Python's changing values enter a compiled step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

Source = Callable[[], Tensor]
StandIn = Callable[[Source], Tensor]
_STAND_IN: ContextVar[StandIn | None] = ContextVar("stand_in", default=None)


def supplied(
    source: Source, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A tensor that Python makes anew for each step, such as a random draw or a scheduled weight.

    Eager code simply calls `source`. A compiled step runs no Python, so all its sources are called
    just before it, in the same order. A source must therefore use nothing that the step computes.

    Args:
        source: Makes the tensor.
        shape: The tensor's, which must not change.
        dtype: Likewise.
        device: Likewise.

    Returns:
        What `source` gives.
    """
    stand_in = _STAND_IN.get()
    return source() if stand_in is None else stand_in(source)


class Drawn:
    """A `supplied` tensor from which Python makes others, such as rows and what they hold.

    Attributes:
        value: The tensor, for use inside the step.
    """

    def __init__(
        self, source: Source, shape: Sequence[int], dtype: torch.dtype, device: torch.device
    ) -> None:
        def remembered() -> Tensor:
            self._latest = source()
            return self._latest

        self._shape, self._device = shape, device
        self.value = supplied(remembered, shape, dtype, device)

    def then(
        self, function: Callable[[Tensor], Tensor], *axes: int, dtype: torch.dtype = torch.long
    ) -> "Drawn":
        """A function of this one, which has its shape and then `axes`."""
        return Drawn(lambda: function(self._latest), (*self._shape, *axes), dtype, self._device)


def is_recording() -> bool:
    """Whether a step is being recorded, to be replayed."""
    return _STAND_IN.get() is not None


@contextmanager
def standing_in(stand_in: StandIn | None) -> Iterator[None]:
    token = _STAND_IN.set(stand_in)
    try:
        yield
    finally:
        _STAND_IN.reset(token)
