import sys

import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook import InputError
from orlbook.cli import main
from orlbook.tasks import control

SMALL = {"hidden_sizes": (8,), "batch_size": 32, "progress": False}


def offers(seed):
    """The offer that matches the sign of the state earns 1, so the best policy is worth 1."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"state_0": rng.choice([-1.0, 1.0], 600), "action": rng.integers(2, size=600)}
    )
    return frame.assign(reward=1.0 * (frame.action == (frame.state_0 > 0)), behavior_prob=0.5)


def test_a_callback_sees_each_report_and_adds_to_it_without_changing_the_run(tmp_path):
    seen = []

    def look(policy):
        seen.append(
            (policy.info["steps"], policy.curves.step.iloc[-1], policy.curves.twice.iloc[-1])
        )

    both = [lambda policy: {"twice": np.int64(2 * policy.info["steps"])}, look]
    watched = orlbook.train(
        "iql", offers(0), steps=10, report_every=4, callback=both, out=tmp_path, **SMALL
    )
    assert seen == [(4, 4, 8), (8, 8, 16), (10, 10, 20)]
    assert pd.read_csv(tmp_path / "curves.csv").twice.tolist() == [8, 16, 20]
    plain = orlbook.train("iql", offers(0), steps=10, **SMALL)
    assert watched.curves.q_logged.iloc[-1] == plain.curves.q_logged.iloc[-1]


def test_a_run_may_be_watched_for_part_of_its_way(tmp_path, capsys):
    how = SMALL | {"out": tmp_path, "resume": True}
    orlbook.train("bc", offers(0), steps=2, **how)
    orlbook.train("bc", offers(0), steps=4, callback=lambda policy: {"x": 1}, **how)
    curves = orlbook.train("bc", offers(0), steps=6, **how).curves
    assert curves.x.isna().tolist() == [True, False, True] and not list(tmp_path.glob("earlier*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callback": 3}, "function of a policy"),
        ({"callback": lambda policy: 3}, "numbers by name"),
        ({"callback": lambda policy: {"x": "text"}}, "numbers by name"),
        ({"callback": lambda policy: {"step": 1}}, "already have"),
        ({"report_every": 0}, "report_every"),
        ({"simulator": "Nowhere-v0", "steps": 10**9}, "cannot make"),
        ({"held_out": offers(1).assign(state_1=1.0), "steps": 10**9}, "column|takes"),
    ],
)
def test_mistakes_are_named_and_not_after_a_long_wait(options, message):
    with pytest.raises(InputError, match=message):
        orlbook.train("bc", offers(0), **{"steps": 1} | SMALL | options)


def test_the_curve_in_a_simulator_is_the_policys_own_return():
    log = control.rollout(
        "Pendulum-v1",
        control.logging_policy("Pendulum-v1", "random"),
        1,
        np.random.default_rng(0),
        sample=True,
    )
    policy = orlbook.train("td3bc", log, steps=2, simulator="Pendulum-v1", **SMALL)
    last = control.rollout("Pendulum-v1", policy, 10, np.random.default_rng(0)).returns().mean()
    assert policy.curves.step.tolist() == [1, 2] and policy.curves["return"].iloc[-1] == last


def test_the_held_out_curve_is_what_evaluate_says(tmp_path):
    for seed in 0, 1:
        offers(seed).rename(columns={"reward": "paid"}).to_csv(
            tmp_path / f"{seed}.csv", index=False
        )
    command = f"train cql {tmp_path}/0.csv --held-out {tmp_path}/1.csv --column reward=paid"
    sizes = "--steps 300 --report-every 150 -p hidden_sizes [8] -p learning_rate 0.02"
    assert main([*command.split(), *sizes.split(), "--out", str(tmp_path / "run")]) == 0
    policy = orlbook.load_policy(tmp_path / "run")
    last, report = policy.curves.iloc[-1], orlbook.evaluate(offers(1), policy)
    assert (last.held_out_low, last.held_out_high) == pytest.approx(report.interval)
    assert last.held_out_value == pytest.approx(1, abs=0.05)
    assert last.held_out_reliable == (report.verdict == "reliable")


def test_tensorboard_reads_one_curve_for_a_run_that_was_resumed(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    how = SMALL | {"out": tmp_path / "run", "tensorboard": tmp_path / "board", "report_every": 2}
    orlbook.train("iql", offers(0), steps=2, **how)
    checkpoint = (tmp_path / "run/checkpoint.npz").read_bytes()
    orlbook.train("iql", offers(0), steps=4, resume=True, **how)
    (tmp_path / "run/checkpoint.npz").write_bytes(checkpoint)  # as if killed before it was saved
    curves = orlbook.train("iql", offers(0), steps=6, resume=True, **how).curves
    events = reader.EventAccumulator(str(tmp_path / "board")).Reload()
    assert set(events.Tags()["scalars"]) == set(curves) - {"step", "member"}
    points = events.Scalars("q_policy")
    assert [x.step for x in points] == [2, 4, 6]
    assert [x.value for x in points] == pytest.approx(curves.q_policy.tolist(), rel=1e-6)


def test_a_missing_tensorboard_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(InputError, match="pip install tensorboard"):
        orlbook.train("bc", offers(0), steps=1, tensorboard=tmp_path, **SMALL)
