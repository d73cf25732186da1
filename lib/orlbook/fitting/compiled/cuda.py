"""Replaying a step on a GPU: a CUDA graph launches all its kernels with one call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from orlbook.fitting.compiled.recording import Work
from orlbook.fitting.supply import standing_in


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Libraries set themselves up on first use, which must be over before a capture, and aside."""
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)


def captured(work: Work, inputs: Sequence[Tensor], device: torch.device) -> Work:
    """A function that does `work` on whatever `inputs` then hold. Capturing executes no kernel."""
    graph, supply = torch.cuda.CUDAGraph(), iter(inputs)
    # Torch's default stream for this belongs to whichever device was first captured on.
    capturing = torch.cuda.graph(graph, stream=torch.cuda.Stream(device))
    with torch.cuda.device(device), standing_in(lambda source: next(supply)), capturing:
        outputs = work()

    def replay() -> Sequence[Tensor]:
        with torch.cuda.device(device):
            graph.replay()
        return outputs

    return replay
