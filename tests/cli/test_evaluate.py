"""`orlbook inspect` and `orlbook evaluate`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orlbook import evaluate
from orlbook.cli import main

EVALUATE = ["evaluate", "log.csv", "--gamma", "0.9", "--policy"]


def write_policy(path, policy):
    rows = [(s, a, p) for (s, a), p in np.ndenumerate(policy)]
    pd.DataFrame(rows, columns=["state", "action", "prob"]).to_csv(path, index=False)


@pytest.fixture
def log(ragged_task, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = ragged_task.collect(400, rng)
    log.to_frame().to_csv("log.csv", index=False)
    write_policy("policy.csv", ragged_task.target)
    np.save("policy.npy", ragged_task.target)
    return log


def printed(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_inspect_counts_a_log_under_the_users_column_names(log, capsys):
    log.to_frame().rename(columns={"episode": "Patient ID"}).to_csv("theirs.csv", index=False)
    summary = printed(capsys, "inspect", "theirs.csv", "--column", "episode=Patient ID")
    assert (summary["n_episodes"], summary["n_steps"]) == (400, log.n_steps)
    assert summary["mean_return"] == pytest.approx(log.returns().mean().item())
    assert main(["inspect", "log.csv"]) == 0
    assert f"steps          {log.n_steps:,}" in capsys.readouterr().out


@pytest.mark.parametrize("policy", ["policy.csv", "policy.npy"])
def test_the_command_gives_the_result_of_the_function(log, ragged_task, capsys, policy):
    expected, found = (
        evaluate(log, ragged_task.target, gamma=0.9),
        printed(capsys, *EVALUATE, policy),
    )
    assert found["verdict"] == expected.verdict
    assert [found["value"], *found["interval"]] == pytest.approx(
        [expected.value, *expected.interval]
    )


@pytest.mark.slow
def test_a_report_is_written_beside_clean_json(log, capsys):
    found = printed(capsys, *EVALUATE, "policy.csv", "--report", "new/page.html")
    assert f"{found['value']:.4g}" in Path("new/page.html").read_text(encoding="utf-8")


def test_an_unsupported_verdict_is_not_an_error(log, capsys):
    write_policy("unseen.csv", np.eye(4)[[3] * 6])
    assert printed(capsys, *EVALUATE, "unseen.csv")["verdict"] == "unsupported"


def test_several_policies_are_ranked(log, ragged_task, capsys):
    write_policy("logged.csv", ragged_task.behavior)
    arguments = [*EVALUATE, "policy.csv", "--policy", "logged.csv"]
    first, second = printed(capsys, *arguments)["ranking"]
    assert {first["policy"], second["policy"]} == {"policy.csv", "logged.csv"}
    assert first["value"] > second["value"] and second["gap_high"] > 0
    assert main(arguments) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == [first["policy"], "1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.csv"], "absent.csv"),
        (["inspect", "log.csv", "--column", "episode"], "NAME=THEIRS"),
        (["inspect", "log.csv", "--column", "episode=person"], "person"),
        (["evaluate", "log.csv", "--gamma", "0.9"], "--policy"),
        ([*EVALUATE, "absent.csv"], "absent.csv"),
        ([*EVALUATE, "log.csv"], "prob"),
        ([*EVALUATE, "policy.csv", "--report", "log.csv"], ".html"),
        ([*EVALUATE, "policy.csv", "--device", "cuda:99"], "not available"),
    ],
)
def test_a_mistake_exits_2_with_one_message(log, capsys, arguments, message):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert output.out == "" and output.err.count("\n") == 1 and message in output.err
