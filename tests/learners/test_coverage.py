"""The defaults that follow the log, and the measure of it that they follow."""

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import read_log
from orlbook.learners import Run
from orlbook.learners.coverage import coverage
from orlbook.tasks import control

N = 20_000


def logged(rng, actions, n=N):
    state = rng.uniform(-1, 1, (n, 6))
    frame = pd.DataFrame(np.column_stack(actions(state[:, 0], rng))).add_prefix("action_")
    frame = frame.join(pd.DataFrame(state).add_prefix("state_"))
    return read_log(frame.assign(reward=rng.normal(size=n)))


def uniform(x, rng):
    return [rng.uniform(-1, 1, len(x))]


def curved(x, rng):
    return [0.95 * np.sin(4 * x)]


def run_of(algorithm, log, **settings):
    return Run(algorithm, log, hidden_sizes=(4,), action_bounds=(-1, 1), **settings)


@pytest.mark.parametrize(
    ("actions", "share"),
    [
        (uniform, 1),
        (lambda x, rng: [rng.uniform(0, 1, len(x))], 1 / 2),
        (lambda x, rng: [rng.choice([-1.0, 1.0], len(x))], 1 / 4),  # the most variance of all
        (lambda x, rng: 2 * uniform(x, rng), 8**-0.5),  # two doses, always equal
    ],
)
def test_coverage_is_the_share_of_the_range_that_is_taken_in_a_state(actions, share, rng):
    replay = run_of("bc", logged(rng, actions)).learner.replay
    assert coverage(replay) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(("actions", "n"), [(uniform, 100), (curved, N)])
def test_a_few_random_rows_are_narrow_and_so_is_a_rule_that_no_line_predicts(actions, n, rng):
    assert coverage(run_of("bc", logged(rng, actions, n)).learner.replay) < 0.25


def test_a_strength_follows_the_log_unless_it_is_given(rng):
    broad, narrow = logged(rng, uniform), logged(rng, curved)

    def weight(log, **given):
        return run_of("td3bc", log, **given).policies()[0].info["q_weight"]

    assert weight(narrow) < 2.5 < 100 < weight(broad)
    with torch.no_grad():
        assert weight(narrow, q_weight=None, seed=3) == weight(narrow)
    assert weight(broad, q_weight=2.5) == 2.5


def test_a_resumed_run_keeps_the_strength_that_it_began_with(rng, tmp_path, monkeypatch):
    log, options = logged(rng, curved, n=500), {"hidden_sizes": (4,), "progress": False}
    first = orlbook.train("td3bc", log, steps=1, out=tmp_path, **options)
    monkeypatch.setattr("orlbook.learners.coverage.coverage", lambda replay: 0.9)
    later = orlbook.train("td3bc", log, steps=2, out=tmp_path, resume=True, **options)
    fresh = orlbook.train("td3bc", log, steps=1, **options)
    assert first.info["q_weight"] == later.info["q_weight"] != fresh.info["q_weight"]


def test_a_tenth_of_a_batch_comes_from_the_first_steps():
    log = control.dataset("Pendulum-v1", "random", n_steps=2000)
    for given, share in ({}, 0.1 + 0.9 * 0.1), ({"start_share": 0}, 0.1):
        rows = Run("iql", log, hidden_sizes=(4,), batch_size=N, **given).learner.sample().rows
        assert (rows % 200 < 20).double().mean() == pytest.approx(share, abs=0.01)
        assert len(rows.unique()) > 1990
