"""Compiled training. A case takes half a minute to compile, so `make test` has only a few."""

import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, ope, read_log, tasks
from orlbook.fitting import supplied
from orlbook.fitting.compiled import programs, tracing
from orlbook.learners import Learner, Run, fine_tune
from orlbook.model_based import ModelRun

QUIET = {"progress": False}
SMALL = {"hidden_sizes": (8,), "batch_size": 16}
MODEL = {"model_hidden_sizes": (8,), "model_steps": 3, "n_rollouts": 10, "rollout_every": 4}


def interpreted(work, untried):
    """The graph that would be compiled, run operation by operation."""
    step = tracing.trace(work) if untried is None else tracing.checked_trace(work, untried)
    return torch.no_grad()(lambda: step.module(*step.tensors, *(x() for x in step.sources)))


@pytest.fixture
def traced(monkeypatch):
    monkeypatch.setattr(programs, "compiled", interpreted)


@pytest.fixture(params=["traced", pytest.param("compiler", marks=pytest.mark.compiled)])
def either(request):
    request.getfixturevalue(request.param)


def assert_alike(first, second, tolerance=2e-4):
    states = (
        run.learner.state_dict() | run.training.trainer.state_dict() for run in (first, second)
    )
    torch.testing.assert_close(*states, atol=tolerance, rtol=tolerance)
    pd.testing.assert_frame_equal(first.curves, second.curves, atol=tolerance, rtol=tolerance)


def assert_agrees_with_eager(make, **tolerance):
    eager, compiled = make(compile=False), make(compile=True)
    before = deepcopy(compiled.learner.state_dict())
    for run in eager, compiled:
        run.train(10, report_every=3, **QUIET)
    assert_alike(eager, compiled, **tolerance)
    after = compiled.learner.state_dict()
    assert max((after[name] - x).abs().max() for name, x in before.items() if x.ndim == 3) > 5e-3


def test_every_learner_takes_the_steps_of_the_eager_loop(small_run, either):
    assert_agrees_with_eager(lambda **mode: small_run(n_seeds=2, **mode))


@pytest.mark.parametrize("algorithm", ["mbpo", "mopo", "morel", "combo"])
def test_a_model_goes_on_renewing_its_rollouts(algorithm, noise_frame, either):
    log = read_log(noise_frame())
    assert_agrees_with_eager(lambda **mode: ModelRun(algorithm, log, **SMALL | MODEL | mode))


@pytest.mark.parametrize("algorithm", ["bc", "bcq", "awac", "iql", "cql"])
def test_masks_and_labels_are_kept_to(algorithm, noise_frame, either):
    frame = noise_frame(discrete=True)
    frame = frame.assign(allowed_0=(frame.action == 0) | (frame.state_0 > 0))
    log = read_log(frame.assign(state_1=np.where(frame.state_1 > 0, "high", "low")))
    assert_agrees_with_eager(lambda **mode: Run(algorithm, log, **SMALL | mode))


def test_bfloat16_rounds_alike(noise_frame, either):
    log, options = read_log(noise_frame()), SMALL | {"precision": "bfloat16"}
    assert_agrees_with_eager(lambda **mode: Run("sac", log, **options | mode), tolerance=4e-3)


def test_fine_tuning_samples_the_rows_that_it_adds(either):
    def tuned(compile):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(size=(20, 5))).set_axis(
            ["state_0", "state_1", "state_2", "action_0", "reward"], axis=1
        )
        run = Run("sac", read_log(frame.assign(episode=0)), compile=compile, **SMALL)
        run.train(2, **QUIET)
        fine_tune(run, "Pendulum-v1", 12, rng, round_length=4, report_every=4, **QUIET)
        return run

    assert_alike(tuned(False), tuned(True))


def test_neural_fqe_finds_the_same_values(either):
    task = tasks.one_state((1.0, 0.0), horizon=5, behavior=0.5, target=0.9)
    log = task.collect(40, np.random.default_rng(0))
    eager, compiled = (
        ope.neural_fqe(log, task.target, np.random.default_rng(1), gamma=1, steps=40, compile=x)
        for x in (False, True)
    )
    torch.testing.assert_close(compiled.history, eager.history, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly_and_in_either_mode(
    compiler, noise_frame, same_weights, tmp_path
):
    def make(compile):
        return Run("td3bc", read_log(noise_frame()), n_seeds=2, compile=compile, **SMALL)

    finished = {}
    for first in False, True:
        whole = finished[first] = make(first)
        whole.train(3, checkpoint=tmp_path / "run.npz", **QUIET)
        whole.train(6, **QUIET)
        for then in False, True:
            resumed = make(then)
            resumed.restore(tmp_path / "run.npz")
            resumed.train(6, **QUIET)
            assert_alike(whole, resumed)
            assert same_weights(whole, resumed) or first != then
    assert_alike(*finished.values())


TRAIN = """
import sys, numpy as np, pandas as pd, orlbook.learners
frame = pd.DataFrame(np.random.default_rng(int(sys.argv[1])).normal(size=(30, 3)))
log = orlbook.read_log(frame.set_axis(["state_0", "action_0", "reward"], axis=1))
run = orlbook.learners.Run("bc", log, seed=int(sys.argv[1]), hidden_sizes=(4,), compile=True)
print(run.train(2, progress=False).step.item())
"""


def in_a_new_process(seed, **environment):
    command = [sys.executable, "-c", TRAIN, str(seed)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.slow
def test_only_the_first_process_needs_the_compiler(compiler):
    refused = in_a_new_process(0, CXX="no-such-compiler")
    assert "InputError: compile needs a C++ compiler" in refused.stderr
    assert in_a_new_process(0).stdout == "2\n"
    assert in_a_new_process(1, CXX="no-such-compiler").stdout == "2\n"


@pytest.mark.compiled
def test_a_process_survives_truncated_files_in_the_cache(compiler, tmp_path):
    assert in_a_new_process(0).stdout == "2\n"
    for path in (files := list(tmp_path.glob("cache/compiled/*"))):
        os.truncate(path, path.stat().st_size // 2)
    assert len(files) == 2 and in_a_new_process(0).stdout == "2\n"


def test_a_damaged_file_in_the_cache_is_built_again(compiler, monkeypatch):
    def found():
        return Path(programs._cached(".so", lambda x: builds.append(x.write_bytes(b"whole"))))

    builds = []
    monkeypatch.setattr(programs, "_check_compiler", lambda: None)
    assert found() == found() and len(builds) == 1
    found().write_bytes(b"who")
    assert found().read_bytes() == b"whole" and len(builds) == 2


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_named(compiler, noise_frame, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ORLBOOK_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="ORLBOOK_CACHE"):
        Run("bc", read_log(noise_frame()), compile=True, **SMALL).train(1, **QUIET)


class Cloning(Learner):
    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.actor, self.count, self.rng = workshop.actor(), 0, workshop.rng

    def weight(self, batch):
        return 1

    def objectives(self):
        def loss(batch):
            return -(self.weight(batch) * self.actor(batch.state).log_prob(batch.action)).mean(-1)

        return [self.objective("actor", loss)]


class Scheduled(Cloning):
    def weight(self, batch):
        def source():
            self.count += 1
            return torch.tensor(float(self.count))

        return supplied(source, (), torch.float32, batch.reward.device)


class Decaying(Cloning):
    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.register_buffer("level", torch.ones(()))

    def weight(self, batch):
        return self.level.mul_(0.5).clone()


class Reading(Decaying):
    def weight(self, batch):
        return float(self.level.mul_(0.5))


class Counting(Cloning):
    def weight(self, batch):
        self.count += 1
        return self.count


class Drawing(Cloning):
    def weight(self, batch):
        return self.rng.random()


class Branching(Cloning):
    def weight(self, batch):
        return 1 if batch.reward.mean() > 0 else 2


@pytest.mark.parametrize("kind", [Cloning, Scheduled, Decaying])
def test_a_users_learner_compiles(kind, noise_frame, either):
    assert_agrees_with_eager(lambda **mode: Run(kind, read_log(noise_frame()), **SMALL | mode))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Counting, "assigns to `count`"),
        (Drawing, "other numbers each time"),
        (Branching, "more than tensor operations"),
        (Reading, "reads a tensor's value"),
    ],
)
def test_a_step_that_would_be_frozen_is_refused(kind, cause, noise_frame):
    with pytest.raises(InputError, match=cause):
        Run(kind, read_log(noise_frame()), compile=True, **SMALL).train(1, **QUIET)
