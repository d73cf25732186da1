import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook import InputError, tasks
from orlbook.mdp import expected_return
from orlbook.tasks import control

TINY = {"hidden_sizes": (8,), "batch_size": 16, "progress": False}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(40, 3)), columns=["state_0", "action_0", "reward"])


def test_a_run_made_longer_is_the_longer_run(frame, tmp_path):
    orlbook.train("sac", frame, steps=4, out=tmp_path, resume=True, **TINY)
    longer = orlbook.train("sac", frame, steps=9, out=tmp_path, resume=True, **TINY)
    again = orlbook.train("sac", frame, steps=9, out=tmp_path, resume=True, **TINY)
    expected = orlbook.train("sac", frame, steps=9, **TINY).act(frame.state_0)
    for policy in longer, again, orlbook.load_policy(tmp_path):
        np.testing.assert_array_equal(policy.act(frame.state_0), expected)
    assert pd.read_csv(tmp_path / "curves.csv")["step"].tolist() == [4, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"seed": 1}, "seed = 0, not 1"),
        ({"algorithm": "iql"}, "algorithm = awac, not iql"),
        ({"temperature": 7}, "temperature"),
        ({"action_bounds": (-9, 9)}, "other action bounds"),
        ({"steps": 1}, "has taken 2 steps"),
        ({"out": None}, "resume needs `out`"),
        ({"steps": 0}, "steps must be"),
        ({"n_seeds": 2}, "learners.Run"),
    ],
)
def test_only_the_same_run_is_resumed(change, message, frame, tmp_path):
    options = {"algorithm": "awac", "steps": 2, "out": tmp_path, "resume": True} | TINY
    orlbook.train(log=frame, **options)
    with pytest.raises(InputError, match=message):
        orlbook.train(log=frame, **options | change)


def test_another_log_is_not_resumed(frame, tmp_path):
    orlbook.train("bc", frame, steps=1, out=tmp_path, **TINY)
    with pytest.raises(InputError, match="another log"):
        orlbook.train("bc", frame + 1, steps=2, out=tmp_path, resume=True, **TINY)


def test_divergence_is_an_error_and_saves_no_policy(frame, tmp_path):
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        orlbook.train("sac", frame, steps=5, learning_rate=1e30, out=tmp_path, **TINY)
    assert not list(tmp_path.iterdir())


def test_a_trained_policy_is_evaluated_as_it_is_deployed(ragged_task, rng):
    task = ragged_task
    policy = orlbook.train("cql", task.collect(100, rng), steps=50, gamma=task.gamma, **TINY)
    table = task.behavior.new_tensor(np.eye(3)[policy.act(np.arange(task.mdp.n_states))])
    held_out = tasks.collect(task.mdp, task.behavior, 80_000, rng, horizon=task.horizon)
    report = orlbook.evaluate(held_out, policy, gamma=task.gamma, estimators=["wdr"]).to_dict()
    low, high = report["estimates"]["wdr"]["interval"]
    truth = expected_return(task.mdp, table, gamma=task.gamma, horizon=task.horizon)
    assert abs(report["estimates"]["wdr"]["value"] - truth) < high - low < 0.5


@pytest.mark.slow
def test_cloning_the_outside_pendulum_log_swings_up(outside_data, rng):
    path = outside_data / "d3rlpy_h5" / "pendulum_v1.1.0.h5"
    policy = orlbook.train("bc", path, hidden_sizes=(64, 64), progress=False)
    assert control.rollout("Pendulum-v1", policy, 20, rng).returns().mean() > -350
