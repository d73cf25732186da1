"""It must refuse what CUDA refuses, and so catch a slip that is planted in the library."""

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_gpu import PlacementError, pretend_gpu

import orlbook
from orlbook.fitting import networks, noise, trainer
from orlbook.learners import Run, replay
from orlbook.learners.algorithms import td3bc


def caught(work, cause):
    with pytest.raises(PlacementError, match=cause), pretend_gpu():
        work()


def gpu():
    return torch.arange(3.0, device="cuda")


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: gpu() + torch.ones(3), "both devices"),
        (lambda: gpu()[1:].exp() * gpu().cpu()[1:], "both devices"),
        (lambda: torch.stack([gpu().sum(), torch.tensor(1.0)]), "both devices"),
        (lambda: torch.zeros(()).add_(gpu().sum()), "both devices"),
        (lambda: np.asarray(gpu()), "on the host"),
        (lambda: torch.ones(3)[gpu().long()], "is indexed by"),
        (lambda: gpu().__setitem__(gpu() > 0, torch.ones(2)), "another device"),
        (lambda: gpu().long() @ gpu().long(), "no kernel"),
        (lambda: torch.randn(2, device="cuda", generator=torch.Generator()), "generator"),
    ],
)
def test_a_broken_rule_is_refused(work, cause):
    caught(work, cause)


def test_what_cuda_allows_is_allowed():
    with pretend_gpu():
        x = gpu()[torch.tensor([2, 0])] * torch.tensor(2.0)
        x[:1] = torch.ones(1)
        assert x.device.type == "cuda" and x.cpu().numpy().tolist() == x.tolist() == [1, 0]


def test_a_fault_that_is_swallowed_still_fails():
    with pytest.raises(AssertionError), pretend_gpu(), pytest.raises(RuntimeError):
        gpu().numpy()


PLANTED = {
    "a replay left behind": (replay.Replay, "to", lambda self, device: self),
    "networks left behind": (networks.MLP, "_apply", lambda self, *_: self),
    "noise from the host": (noise.Noise, "normal", lambda self, *shape: torch.randn(shape)),
    "a result through NumPy": (td3bc, "bellman_loss", lambda q, y: np.square(q.detach() - y)),
    "a copy inside a graph": (
        trainer.Trainer,
        "_rate",
        lambda *_: torch.tensor(0.1, device="cuda"),
    ),
}


@pytest.mark.parametrize("fault", [None, *PLANTED])
def test_a_planted_fault_is_caught(fault, monkeypatch):
    def train():
        values = np.random.default_rng(0).normal(size=(20, 3))
        frame = pd.DataFrame(values, columns=["state_0", "action_0", "reward"]).assign(episode=0)
        how = {"device": "cuda", "compile": fault is None or "graph" in fault}
        run = Run("td3bc", orlbook.read_log(frame), hidden_sizes=(4,), **how)
        return run.train(3, progress=False)

    if fault is None:
        with pretend_gpu():
            assert train().step.item() == 3
        return
    monkeypatch.setattr(*PLANTED[fault])
    with pytest.raises(PlacementError), pretend_gpu():
        train()
