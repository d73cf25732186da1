"""A policy's folder holds the files of one run, and keeps those of the runs before it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook.cli import main
from orlbook.learners import Run

SMALL = {"hidden_sizes": (8,), "batch_size": 16}
OPTIONS = ["-p", "hidden_sizes", "[8]", "-p", "batch_size", "16"]
RUN = ["checkpoint.npz", "curves.csv", "policy.npz"]


@pytest.fixture(autouse=True)
def log(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=["state_0", "action_0", "reward"])
    frame.to_csv("log.csv", index=False)
    return orlbook.read_log("log.csv")


def train(algorithm="bc", log="log.csv", steps=2, **options):
    return orlbook.train(algorithm, log, steps=steps, progress=False, **SMALL, **options)


def command(*options, steps=2):
    return ["train", "bc", "log.csv", "--out", "out", "--steps", str(steps), *OPTIONS, *options]


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("resume", [False, True])
def test_training_sets_a_saved_policy_aside(resume, capsys):
    train("iql").save("out")
    before = contents("out")
    train(out="out", resume=resume)
    assert "moved policy.npz to out/earlier_1" in capsys.readouterr().err
    assert contents("out/earlier_1") == before and names("out") == sorted([*RUN, "earlier_1"])


@pytest.mark.parametrize("other", ["algorithm", "seed", "log"])
def test_saving_sets_another_run_aside_whole(other, capsys):
    train(out="out")
    before = contents("out")
    changes = {"algorithm": "iql", "seed": 1, "log": pd.read_csv("log.csv") ** 3}
    train(**{other: changes[other]}).save("out")
    assert "out/earlier_1" in capsys.readouterr().err
    assert contents("out/earlier_1") == before and names("out") == ["earlier_1", "policy.npz"]
    assert train(out="out/earlier_1", resume=True, steps=3).curves.step.tolist() == [2, 3]


def test_a_runs_own_files_stay_together(log, capsys):
    run = Run("bc", log, n_seeds=2, **SMALL)
    for _ in range(2):
        run.train(2, checkpoint="out/checkpoint.npz", progress=False).to_csv("out/curves.csv")
        run.policies()[1].save("out")
    assert names("out") == RUN
    orlbook.load_policy("out").save("out")
    assert names("out") == RUN and not capsys.readouterr().err

    run.policies()[0].save("out")
    assert names("out/earlier_1") == ["policy.npz"]
    assert orlbook.load_policy("out/earlier_1").info["member"] == 1


def test_a_releases_run_keeps_its_checkpoint_when_its_policy_is_saved_again():
    shutil.copytree(Path(__file__).parents[1] / "release/3f83026/doses_td3bc", "out")
    before = contents("out")
    orlbook.load_policy("out").save("out")
    assert Path("out/checkpoint.npz").read_bytes() == before["checkpoint.npz"]
    assert contents("out/earlier_1") == {"policy.npz": before["policy.npz"]}


def test_a_damaged_policy_and_a_searchs_report_are_kept_and_other_files_left_alone():
    Path("out").mkdir()
    for name in "policy.npz", "report.html", "notes.txt":
        Path("out", name).write_text("text")
    Path("out/result.json").write_text(json.dumps({"improved": True}))
    train().save("out")
    assert names("out/earlier_1") == ["policy.npz", "report.html", "result.json"]
    assert names("out") == ["earlier_1", "notes.txt", "policy.npz"]


def test_what_a_killed_run_was_writing_is_removed():
    train(out="out")
    for name in ".12345.checkpoint.npz", ".7..7.policy.npz", ".7.curves.csv", ".2024.notes.txt":
        Path("out", name).write_text("half")
    train(out="out", resume=True, steps=3)
    assert names("out") == [".2024.notes.txt", *RUN]


def test_a_callbacks_name_reaches_the_curves_as_text():
    for steps in 2, 4:
        train(out="out", steps=steps, resume=True, callback=lambda policy: {"=1+1": -1})
    assert pd.read_csv("out/curves.csv")["'=1+1"].tolist() == [-1, -1] and names("out") == RUN


def test_resuming_from_nothing_is_said_before_training(capsys):
    train(out="runs/cloning")
    with pytest.raises(FloatingPointError):
        train("sac", out="runs/clonign", resume=True, steps=5, learning_rate=1e30)
    assert "starts afresh. Did you mean runs/cloning?" in capsys.readouterr().err


def test_the_command_trains_and_resumes_several_seeds(log, capsys):
    assert main(command("--n-seeds", "2")) == 0
    assert main(command("--n-seeds", "2", "--resume", steps=5)) == 0
    assert "out/member_1" in capsys.readouterr().out
    assert names("out") == ["checkpoint.npz", "curves.csv", "member_0", "member_1"]
    assert pd.read_csv("out/curves.csv").member.tolist() == [0, 1, 0, 1]
    run = Run("bc", log, n_seeds=2, **SMALL)
    run.train(5, progress=False)
    for i, policy in enumerate(run.policies()):
        saved = orlbook.load_policy(f"out/member_{i}")
        np.testing.assert_array_equal(saved.act([[1.0]]), policy.act([[1.0]]))
    with pytest.raises(orlbook.InputError, match="Name one, as in out/member_0"):
        orlbook.load_policy("out")
    assert main(command("--n-seeds", "3", "--resume", steps=5)) == 2
    assert main(command("--n-seeds", "0")) == 2

    before = names("out")
    train().save("out")
    assert names("out/earlier_1") == before


def test_a_run_whose_checkpoint_was_deleted_is_still_told_from_a_new_policy():
    assert main(command("--n-seeds", "2")) == 0
    Path("out/checkpoint.npz").unlink()
    before = names("out")
    shutil.copytree("out", "best")
    orlbook.load_policy("out/member_1").save("best")
    assert names("best") == [*before, "policy.npz"]
    train("iql").save("out")
    assert names("out/earlier_1") == before

    Path("bare").mkdir()
    shutil.copy("best/curves.csv", "bare")
    train("iql").save("bare")
    assert names("bare") == ["curves.csv", "policy.npz"]


@pytest.mark.slow
def test_compiling_without_a_compiler_is_an_error_that_leaves_the_run_alone(tmp_path):
    train(out="out")
    before = contents("out")
    line = [sys.executable, "-m", "orlbook", *command("--resume", "--compile", steps=4)]
    bare = os.environ | {"CXX": "no-compiler", "ORLBOOK_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(line, env=bare, capture_output=True, text=True)
    assert done.returncode == 2 and "compile needs a C++ compiler" in done.stderr
    assert contents("out") == before
    with pytest.raises(orlbook.InputError, match="compile must be True, False or"):
        train(compile="yes")


@pytest.mark.slow
def test_a_second_run_waits_for_the_first_and_outlives_its_lock(wait_for):
    def start(*options, steps):
        line = [sys.executable, "-m", "orlbook", *command(*options, steps=steps)]
        return subprocess.Popen(line, stderr=subprocess.PIPE, text=True)

    with start(steps=10**7) as first:
        try:
            wait_for(Path("out/checkpoint.npz").exists)
            second = start("--resume", steps=1)
            assert any("Waiting for it to end" in line for line in second.stderr)
        finally:
            first.kill()
    assert "steps, past 1" in second.communicate()[1]
    assert not list(Path("out").glob("*.lock"))
