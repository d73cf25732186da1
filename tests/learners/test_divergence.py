"""A run that goes wrong says so, and one that does not stays quiet."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook.cli import main
from orlbook.learners import DivergenceWarning, Run
from orlbook.learners.divergence import value_range

FAST = {"hidden_sizes": (16,), "batch_size": 32, "learning_rate": 0.02, "polyak": 0.5}
QUIET = {"progress": False}


def narrow_frame():
    """Every logged action is near zero, where more is better, and no episode terminates."""
    rng = np.random.default_rng(0)
    action = rng.uniform(-0.01, 0.01, 400)
    frame = pd.DataFrame({"episode": np.arange(400) // 20, "state_0": rng.normal(size=400)})
    return frame.assign(action_0=action, reward=100 * action, truncated=np.arange(400) % 20 == 19)


RUNAWAY = FAST | {"layer_norm": False, "action_bounds": (-1, 1), "gamma": 0.9}


@pytest.fixture(scope="module")
def runaway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runaway")
    with pytest.warns(DivergenceWarning, match="turn layer_norm on") as caught:
        policy = orlbook.train("sac", narrow_frame(), steps=1000, out=folder, **RUNAWAY | QUIET)
    assert len(caught) == 1
    return policy, folder


@pytest.mark.parametrize(
    ("going_on", "last", "gamma", "expected"),
    [
        ((1, 2), (), 0.9, (10, 20)),
        ((1, 2), (0, 0), 0.9, (0, 20)),
        ((0, 0), (-1, 1), 0.99, (-1, 1)),
        ((-1, -1), (50, 50), 0.9, (-10, 50)),
        ((), (3, 4), 0.99, (3, 4)),
        ((-1, -1), (-5, 2), 1.0, (-75, 2)),
    ],
)
def test_the_range_of_values(going_on, last, gamma, expected):
    assert value_range(going_on, last, gamma=gamma, longest=7) == pytest.approx(expected)


def test_the_run_goes_on_and_its_saved_policy_is_marked(runaway):
    policy, folder = runaway
    mark = orlbook.load_policy(folder).diverged
    assert policy.info["steps"] == 1000 and mark == policy.diverged and "diverged" in repr(policy)
    assert (mark.low, mark.high) == pytest.approx((-10, 10), abs=0.2) and mark.value > 20


def test_the_warning_does_not_wait_for_a_report_and_is_for_its_own_seed():
    run = Run("cql", orlbook.read_log(narrow_frame()), n_seeds=2, hidden_sizes=(4,), batch_size=4)
    for critic in run.learner.critic, run.learner.target_critic:
        critic.net.biases[-1].data[1::2] = -1e5
    with pytest.warns(DivergenceWarning, match=r"member 1\) has diverged: at step 500"):
        run.train(501, report_every=10_000, **QUIET)
    assert [x.diverged is None for x in run.policies()] == [True, False]
    assert run.curves.step.tolist() == [501, 501]


def test_a_resumed_run_keeps_its_mark(runaway, tmp_path):
    policy, folder = runaway
    run = Run("sac", orlbook.read_log(narrow_frame()), **RUNAWAY)
    run.restore(folder / "checkpoint.npz")
    assert run.policies()[0].diverged == policy.diverged


def test_evaluate_and_rank_show_the_mark(runaway, tmp_path, capsys):
    _, folder = runaway
    narrow_frame().to_csv(log := tmp_path / "log.csv", index=False)
    orlbook.train("bc", log, steps=1, out=tmp_path / "clone", hidden_sizes=(4,), **QUIET)
    ask = ["evaluate", str(log), "--gamma", "0.9", "--steps", "6", "--policy", str(folder)]
    assert main([*ask, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["diverged"] and any("diverged: at step" in x for x in report["warnings"])
    assert main([*ask, "--policy", str(tmp_path / "clone"), "--report", f"{tmp_path}/r.html"]) == 0
    table = capsys.readouterr().out.splitlines()[1:3]
    assert {"clone" in row: row.endswith("diverged") for row in table} == {True: False, False: True}
    assert (tmp_path / "r.html").read_text().count("<td>diverged</td>") == 1


def test_the_command_warns_in_one_line_and_ends_well(tmp_path, capsys):
    narrow_frame().to_csv(log := tmp_path / "log.csv", index=False)
    flags = [x for name, value in RUNAWAY.items() for x in ("-p", name, json.dumps(value))]
    assert main(["train", "sac", str(log), "--out", f"{tmp_path}/o", "--steps", "500", *flags]) == 0
    printed = capsys.readouterr()
    assert "Warning: sac has diverged" in printed.err and "DIVERGED" in printed.out


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cql", "iql", "bcq"])
@pytest.mark.parametrize("reward", ["constant", "far from zero", "at the end", "one step"])
def test_a_sound_run_is_not_marked(algorithm, reward):
    rng, t = np.random.default_rng(0), np.arange(2000) % (1 if reward == "one step" else 50)
    ends = np.roll(t, -1) == 0
    rewards = {"constant": -1.0, "far from zero": 1e6 + rng.normal(size=2000)}
    frame = pd.DataFrame({"episode": (t == 0).cumsum(), "state_0": t / 50, "terminated": ends})
    frame["action"] = rng.choice(3, 2000, p=[0.9, 0.09, 0.01])
    frame["reward"] = rewards.get(reward, ends * (rng.random(2000) < 0.3))
    with warnings.catch_warnings(action="error", category=DivergenceWarning):
        assert orlbook.train(algorithm, frame, steps=1000, **FAST | QUIET).diverged is None
