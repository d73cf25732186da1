import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import read_log
from orlbook.learners import Run, run as _run
from orlbook.model_based import ModelRun

pytestmark = pytest.mark.gpu
QUIET = {"progress": False}


def pushes(*, discrete=False):
    """The reward is the action, so the best policy takes the largest."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["state_0", "state_1"])
    action = rng.integers(3, size=1000) if discrete else rng.uniform(-1, 1, 1000)
    frame["action" if discrete else "action_0"] = frame["reward"] = action
    return read_log(frame.assign(episode=frame.index // 10))


@pytest.fixture(
    params=[(name, False) for name in ("bc", "sac", "bear", "abm", "awac", "td3bc", "iql", "cql")]
    + [(name, False) for name in ("filtered_bc", "bcq", "rebrac", "one_step", "fql", "dt")]
    + [(name, True) for name in ("bc", "bcq", "awac", "iql", "cql")],
    ids=str,
)
def make(request):
    algorithm, discrete = request.param
    small = {"hidden_sizes": (8,), "batch_size": 16, "n_seeds": 2}
    return lambda **options: Run(algorithm, pushes(discrete=discrete), **small, **options)


def test_a_learner_agrees_with_the_cpu_given_the_same_draws(make, device, monkeypatch):
    class HostNoise(_run.Noise):
        def __init__(self, rng, place):
            super().__init__(rng, torch.device("cpu"))
            self.device = place

        def _draw(self, law, shape, dtype=None):
            return law(shape, generator=self.generator).to(self.device)

    monkeypatch.setattr(_run, "Noise", HostNoise)
    here, there = (make(device=name).train(10, **QUIET) for name in ("cpu", device))
    pd.testing.assert_frame_equal(here, there, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("mode", ["cuda_graph", "compile"])
def test_a_fast_mode_takes_the_steps_of_the_plain_loop(make, cuda, mode):
    plain, fast = (
        make(device=cuda, **{mode: on}).train(36, report_every=18, **QUIET) for on in (False, True)
    )
    pd.testing.assert_frame_equal(plain, fast, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("algorithm", ["mbpo", "mopo", "morel"])
def test_a_model_based_learner_finds_the_best_action(algorithm, device):
    log, small = pushes(), {"hidden_sizes": (16,), "batch_size": 32, "n_rollouts": 100}
    small |= {"model_hidden_sizes": (16,), "model_steps": 100, "learning_rate": 0.01}
    run = ModelRun(algorithm, log, device=device, **small)
    run.train(150, **QUIET)
    assert run.policies()[0].act(log.state).mean() > 0.3
