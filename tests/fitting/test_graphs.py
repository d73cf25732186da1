import numpy as np
import torch

from orlbook.fitting import MLP, Objective, Trainer, cuda_graphs


def trained(kind, device, instalments):
    """Two objectives, one of them on every third step, on batches from a generator."""
    generator = torch.Generator(device).manual_seed(0)
    nets = [MLP([2, 8, 1], np.random.default_rng(i)).to(device) for i in (1, 3)]
    objectives = [
        Objective(
            str(i), lambda x, f=f: (f(x) - 1).square().mean((1, 2)), [*f.parameters()], 0.01, i
        )
        for i, f in zip((1, 3), nets, strict=True)
    ]
    options = {} if kind is Trainer else {"generators": [generator]}
    trainer = kind(
        objectives, lambda: torch.randn(8, 2, generator=generator, device=device), **options
    )
    losses = [trainer.run(steps) for steps in instalments]
    return trainer.step, losses, [net.state_dict() for net in nets]


def test_rounds_and_single_steps_add_up_to_the_steps_of_the_plain_loop(monkeypatch):
    """With stand-ins for CUDA, this checks the bookkeeping alone."""
    captures = []
    monkeypatch.setattr(cuda_graphs, "on_a_side_stream", lambda work: work())
    monkeypatch.setattr(cuda_graphs, "capture", lambda work, generators: captures.append(1) or work)
    plain, graphed = (
        trained(kind, "cpu", [4, 21, 2, 9]) for kind in (Trainer, cuda_graphs.GraphTrainer)
    )
    torch.testing.assert_close(graphed, plain, rtol=0, atol=0)
    assert len(captures) == 1
