import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook.cli import main

SMALL = ["-p", "hidden_sizes", "[8]", "-p", "batch_size", "16"]


@pytest.fixture
def log(tmp_path, rng):
    path = tmp_path / "log.csv"
    pd.DataFrame(rng.normal(size=(40, 3)), columns=["state_0", "action_0", "reward"]).to_csv(path)
    return str(path)


def test_the_command_trains_what_the_function_does(log, tmp_path, capsys):
    out = str(tmp_path / "run")
    options = ["--steps", "3", "--seed", "4", "-p", "learning_rate", "1e-2", "-p", "variant", "rho"]
    assert main(["train", "cql", log, "--out", out, *options, *SMALL]) == 0
    assert "q_policy" in capsys.readouterr().out
    settings = {"learning_rate": 0.01, "variant": "rho", "hidden_sizes": [8], "batch_size": 16}
    expected = orlbook.train("cql", log, steps=3, seed=4, **settings)
    assert orlbook.load_policy(out).act([[1.0]]) == expected.act([[1.0]])


@pytest.mark.parametrize(
    ("algorithm", "options", "status", "message"),
    [
        ("cqk", [], 2, "Did you mean 'cql'"),
        ("cql", ["-p", "alpha", "lots"], 2, "alpha must be a finite number"),
        ("cql", ["-p", "alpha", "[1"], 2, "cannot be read"),
        ("cql", ["-p", "seed", "1"], 2, "not a setting"),
        ("cql", ["--device", "cuda:99"], 2, "not available"),
        ("sac", ["-p", "learning_rate", "1e30"], 1, "stopped being finite"),
    ],
)
def test_failures_have_a_status_and_a_message(
    algorithm, options, status, message, log, tmp_path, capsys
):
    command = ["train", algorithm, log, "--out", str(tmp_path / "run"), "--steps", "5"]
    assert main([*command, *SMALL, *options]) == status
    assert message in capsys.readouterr().err


def test_a_file_is_not_a_folder(log, capsys):
    assert main(["train", "bc", log, "--out", log]) == 2
    assert "cannot be made" in capsys.readouterr().err


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(log, tmp_path):
    def command(name, steps):
        folder = str(tmp_path / name)
        return ["train", "td3bc", log, "--out", folder, "--steps", str(steps), "--resume", *SMALL]

    process = subprocess.Popen([sys.executable, "-m", "orlbook", *command("killed", 10**7)])
    try:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoint.npz").exists():
            time.sleep(0.01)
    finally:
        process.kill()
        process.wait()
    with np.load(tmp_path / "killed" / "checkpoint.npz") as checkpoint:
        steps = int(checkpoint["trainer/step"]) + 100
    names = "killed", "unbroken"
    assert [main(command(name, steps)) for name in names] == [0, 0]
    killed, unbroken = (orlbook.load_policy(tmp_path / name) for name in names)
    assert killed.act([[1.0]]) == unbroken.act([[1.0]])
    pd.testing.assert_frame_equal(killed.curves, unbroken.curves, check_exact=True)
