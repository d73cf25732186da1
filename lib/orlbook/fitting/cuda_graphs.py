"""CUDA graphs: record the kernels of some work once, then launch them all with one call."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from orlbook.fitting.trainer import Trainer

Losses = list[dict[str, Tensor]]
_WARM_UP_ROUNDS = 3


class GraphTrainer(Trainer):
    """A `Trainer` that replays a recorded round of steps, in which every objective has its turn.

    Sampling and the losses must use only tensors that stay in place, and randomness only from
    `generators`. The learning rates must be constant.
    """

    def __init__(self, *args: Any, generators: Sequence[torch.Generator], **options: Any) -> None:
        super().__init__(*args, **options)
        self._generators, self._rounds_seen = generators, 0
        self._period = math.lcm(*(objective.every for objective in self._objectives))
        self._replay: Callable[[], Losses] | None = None

    def run(self, steps: int) -> dict[str, Tensor]:
        with torch.cuda.device_of(self._objectives[0].parameters[0]):
            return super().run(steps)

    def _steps(self, end: int) -> Iterator[dict[str, Tensor]]:
        while self.step < end:
            if self.step % self._period or end - self.step < self._period:
                yield self._step()
            elif self._rounds_seen < _WARM_UP_ROUNDS:
                self._rounds_seen += 1
                yield from on_a_side_stream(self._round)
            else:
                start = self.step
                self._replay = self._replay or capture(self._round, self._generators)
                losses, self.step = self._replay(), start + self._period
                yield from losses

    def _round(self) -> Losses:
        return [self._step() for _ in range(self._period)]


def on_a_side_stream(work: Callable[[], Losses]) -> Losses:
    """Libraries set themselves up on first use, which must be over before recording begins."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        losses = work()
    main.wait_stream(side)
    return losses


def capture(
    work: Callable[[], Losses], generators: Sequence[torch.Generator]
) -> Callable[[], Losses]:
    """A function that does `work` again, on the same memory and with fresh random numbers.

    Recording executes no kernel. Python code inside `work` runs now, and never again.
    """
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    # Torch's default stream for this belongs to whichever device was first recorded on.
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        outputs = work()

    def replay() -> Losses:
        graph.replay()
        return [{name: loss.clone() for name, loss in losses.items()} for losses in outputs]

    return replay
