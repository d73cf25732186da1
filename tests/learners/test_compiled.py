"""Compiled training, against the eager loop, and when it is chosen."""

import os
import shutil
import subprocess
from copy import deepcopy
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, ope, read_log, tasks
from orlbook.fitting import supplied
from orlbook.fitting.compiled import library, programs
from orlbook.learners import Learner, Run, fine_tune
from orlbook.model_based import ModelRun

QUIET = {"progress": False}
SMALL = {"hidden_sizes": (8,), "batch_size": 16}
MODEL = {"model_hidden_sizes": (8,), "model_steps": 3, "n_rollouts": 10, "rollout_every": 4}


pytestmark = pytest.mark.usefixtures("compiler")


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


def test_every_learner_takes_the_steps_of_the_eager_loop(small_run):
    assert_agrees_with_eager(lambda **mode: small_run(n_seeds=2, **mode))


@pytest.mark.parametrize("algorithm", ["mbpo", "mopo", "morel", "combo"])
def test_a_model_goes_on_renewing_its_rollouts(algorithm, noise_frame):
    log = read_log(noise_frame())
    assert_agrees_with_eager(lambda **mode: ModelRun(algorithm, log, **SMALL | MODEL | mode))


@pytest.mark.parametrize("algorithm", ["bc", "bcq", "awac", "iql", "cql"])
def test_masks_and_labels_are_kept_to(algorithm, noise_frame):
    frame = noise_frame(discrete=True)
    frame = frame.assign(allowed_0=(frame.action == 0) | (frame.state_0 > 0))
    log = read_log(frame.assign(state_1=np.where(frame.state_1 > 0, "high", "low")))
    assert_agrees_with_eager(lambda **mode: Run(algorithm, log, **SMALL | mode))


def test_bfloat16_rounds_alike(noise_frame):
    log, options = read_log(noise_frame()), SMALL | {"precision": "bfloat16"}
    assert_agrees_with_eager(lambda **mode: Run("sac", log, **options | mode), tolerance=4e-3)


def test_fine_tuning_samples_the_rows_that_it_adds():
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


def test_neural_fqe_finds_the_same_values():
    task = tasks.one_state((1.0, 0.0), horizon=5, behavior=0.5, target=0.9)
    log = task.collect(40, np.random.default_rng(0))
    eager, compiled = (
        ope.neural_fqe(log, task.target, np.random.default_rng(1), gamma=1, steps=40, compile=x)
        for x in (False, True)
    )
    torch.testing.assert_close(compiled.history, eager.history, atol=1e-3, rtol=1e-3)


def test_a_compiled_run_resumes_exactly_and_in_either_mode(noise_frame, same_weights, tmp_path):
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


def test_by_default_a_seed_repeats_however_the_run_is_divided(noise_frame, same_weights, tmp_path):
    def make(**mode):
        return Run("td3bc", read_log(noise_frame()), **SMALL | mode)

    whole, eager, first, resumed = make(), make(compile=False), make(), make()
    first.train(programs.EAGER_STEPS - 7, checkpoint=tmp_path / "run.npz", **QUIET)
    assert first.policies()[0].info["compiled"] is False
    resumed.restore(tmp_path / "run.npz")
    for run, instalments in (whole, [70]), (eager, [70]), (resumed, [10, 1, 59 - first.step]):
        for steps in instalments:
            run.train(steps, **QUIET)
    assert same_weights(whole, resumed) and not same_weights(whole, eager)
    assert [x.policies()[0].info["compiled"] for x in (whole, eager)] == [True, False]


def test_a_copy_of_a_run_trains_its_own_weights(noise_frame, same_weights):
    runs = [Run("bc", read_log(noise_frame()), compile=True, **SMALL) for _ in range(3)]
    for run in runs:
        run.train(2, **QUIET)
    copy = deepcopy(runs[0])
    runs[2].learner.share_memory()
    for run in copy, runs[2]:
        run.train(3, **QUIET)
    assert same_weights(runs[0], runs[1])
    runs[1].train(3, **QUIET)
    assert same_weights(copy, runs[1]) and same_weights(runs[2], runs[1])


@pytest.mark.parametrize(
    ("cause", "words"),
    [("no-such-compiler", "needs a C"), ("false", "could not build"), ("torch", "untested")],
)
def test_what_cannot_compile_runs_eagerly_and_says_so_once(
    cause, words, noise_frame, same_weights, monkeypatch, capsys
):
    def trained(**mode):
        run = Run("bc", read_log(noise_frame()), **SMALL | mode)
        run.train(60, **QUIET)
        return run

    assert trained().policies()[0].info["compiled"]  # so the cache holds the kernels
    programs._can_compile.cache_clear()
    if cause == "torch":
        monkeypatch.setattr(torch, "__version__", "3.0.0")
    else:
        monkeypatch.setenv("CXX", cause)
        with pytest.raises(InputError, match=words):
            trained(compile=True)
    first, second = trained(), trained()
    assert same_weights(first, trained(compile=False)) and not second.policies()[0].info["compiled"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "not compiled" in line and words in line


@pytest.mark.slow
def test_a_cache_that_is_damaged_or_unwritable_only_costs_time(monkeypatch, tmp_path):
    def builds_in(folder):
        library._loaded.cache_clear()
        monkeypatch.setenv("ORLBOOK_CACHE", str(tmp_path / folder))
        before = len(builds)
        assert library.kernels().play
        return len(builds) - before

    library.kernels()
    library._loaded.cache_clear()
    builds, built = [], library.kernels()._name
    monkeypatch.setattr(subprocess, "run", lambda x, **_: builds.append(shutil.copy(built, x[-1])))
    assert builds_in("cache") == 1
    (kept,) = tmp_path.glob("cache/compiled/*")
    os.truncate(kept, kept.stat().st_size // 2)
    assert [builds_in("cache"), builds_in("cache")] == [1, 0]
    (tmp_path / "file").touch()
    assert builds_in("file") == 1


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


class Listing(Decaying):
    def weight(self, batch):
        return self.level.mul_(0.5).tolist()


class Wrapping(Cloning):
    def weight(self, batch):
        return torch.from_numpy(self.rng.random(1, "f4"))


class Normalizing(Cloning):
    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.norm = torch.nn.BatchNorm1d(1, affine=False)

    def weight(self, batch):
        self.norm(batch.reward.T)
        return 1 + self.norm.running_mean


class Averaging(Decaying):
    def weight(self, batch):
        self.level.data = 0.9 * self.level + batch.reward.mean()
        return self.level


class Waiting(Cloning):
    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.seen = {"steps": 0}

    def weight(self, batch):
        self.seen["steps"] += 1
        return min(self.seen["steps"] // 4, 1)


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


@pytest.mark.parametrize("kind", [Cloning, Scheduled, Decaying, Normalizing])
def test_a_users_learner_compiles(kind, noise_frame):
    assert_agrees_with_eager(lambda **mode: Run(kind, read_log(noise_frame()), **SMALL | mode))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Counting, "assigns to `count`"),
        (Averaging, "assigns to `level`"),
        (Waiting, "assigns to `seen`"),
        (Drawing, "other numbers each time"),
        (Wrapping, "other numbers each time"),
        (Branching, "reads a tensor's value"),
        (Listing, "reads a tensor's value"),
        (Reading, "reads a tensor's value"),
    ],
)
def test_a_step_that_would_be_frozen_is_refused(kind, cause, noise_frame):
    with pytest.raises(InputError, match=cause):
        Run(kind, read_log(noise_frame()), compile=True, **SMALL).train(1, **QUIET)


def test_a_users_learner_is_never_compiled_unasked(noise_frame):
    run = Run(Counting, read_log(noise_frame()), **SMALL)
    run.train(60, **QUIET)
    assert run.learner.count == 60


def other_settings(learner):
    learner.settings = replace(learner.settings, expectile=0.99)


def other_weights(learner):
    weights = {name: 2 * x for name, x in learner.target_critic.state_dict().items()}
    learner.target_critic.load_state_dict(weights, assign=True)


def counting_hook(learner):
    calls = count()
    learner.value.register_forward_hook(lambda module, x, y: y + next(calls))


def gradient_hook(learner):
    learner.value.weights[0].register_hook(torch.neg)


@pytest.mark.parametrize("change", [other_settings, other_weights, counting_hook, gradient_hook])
def test_a_change_between_two_calls_counts(change, noise_frame):
    runs = [Run("iql", read_log(noise_frame()), compile=x, **SMALL) for x in (False, "auto")]
    for run in runs:
        run.train(programs.EAGER_STEPS + 2, **QUIET)
        change(run.learner)
        run.train(10, **QUIET)
    assert_alike(*runs)
