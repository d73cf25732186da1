"""Sweeps on local processes, and on a Dask cluster of two workers on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from orlbook import InputError
from orlbook.book.runner.sweeps import read_sweep
from orlbook.cli import main

BOOK = Path(__file__).parents[2]
RUN = [sys.executable, "-m", "orlbook", "run", "--params", "sweep.yaml"]
TABLE = """\
chapter,seed,name,value
01_first,0,doubled,1.0
01_first,0,neural,10.0
01_first,0,seed,0.0
01_first,1,doubled,1.0
01_first,1,neural,10.0
01_first,1,seed,1.0
01_first,2,doubled,1.0
01_first,2,neural,10.0
01_first,2,seed,2.0
"""


def sweep(book, text, names=(), **overrides):
    Path("sweep.yaml").write_text(text)
    return read_sweep(Path("sweep.yaml"), book[0].book, names, overrides)


def test_the_grid_is_a_product_over_the_preset_and_the_fixed_parameters(book):
    text = "chapters: [1, 02]\npreset: paper\nparameters: {name: x}\n"
    jobs = sweep(book, text + "grid: {seed: [0, 1e1], sizes: [[1], [2, 3]]}").jobs
    points = [(job.parameters["seed"], job.parameters["sizes"]) for job in jobs]
    assert points == [(0, [1]), (0, [2, 3]), (10, [1]), (10, [2, 3])] * 2
    assert {(job.parameters["rate"], job.parameters["name"]) for job in jobs} == {(5, "x")}
    (only,) = sweep(book, text + "grid: {seed: [0, 1]}", ["2"], seed="7").jobs
    assert (only.chapter, only.parameters["seed"]) == ("02_second", 7)


def test_a_run_is_new_when_its_code_changes_but_not_when_its_prose_does(book):
    names, source = [], book[0].source
    for old, new in ("", ""), ("A tiny", "A small"), ("2 * rate", "3 * rate"):
        source.write_text(source.read_text().replace(old, new))
        names += [job.name for job in sweep(book, "chapters: 1\ngrid: {seed: [0]}").jobs]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chapters: 1\ngrid: {sead: [0]}", "'sead'.*seed"),
        ("chapters: 1\ngrid: {seed: [0, x]}", "seed must be int"),
        ("chapters: 1\ngrid: {seed: 0}", "to a list"),
        ("chapter: 1\ngrid: {seed: [0]}", "'chapter'.*chapters"),
        ("grid: {seed: [0]}", "what to run"),
        ("chapters: 1\npreset: smok\ngrid: {seed: [0]}", "smoke"),
        ("experiment: absent\ngrid: {seed: [0]}", "no experiment"),
        (f"chapters: 1\ngrid: {{seed: {[0] * 400}, rate: {[0] * 400}}}", "160,000 points"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_the_file(book, text, message):
    with pytest.raises(InputError, match=f"sweep.yaml.*{message}"):
        sweep(book, text)


@pytest.mark.parametrize("path", sorted(BOOK.glob("params/sweeps/*.yaml")), ids=lambda p: p.stem)
def test_the_shipped_sweeps_are_valid(path):
    jobs = read_sweep(path, BOOK, (), {}).jobs
    batched = min(job.parameters.get("n_seeds", 1) for job in jobs)
    assert batched * len({job.parameters["seed"] for job in jobs}) >= 3


@pytest.mark.slow
def test_a_sweep_keeps_false_claims_and_repeats_only_what_failed(book, capsys):
    sweep(book, "chapters: 1\npreset: paper\ngrid: {crash: [no, yes]}")
    first = subprocess.run([*RUN, "--jobs", "2"], capture_output=True, text=True)
    assert first.returncode == 1 and "asked to crash" in first.stderr
    assert pd.read_csv("out/results.csv").query("name == 'doubled'").value.tolist() == [10]
    assert pd.read_csv("out/claims.csv").held.tolist() == [False, True]
    assert len(json.loads(Path("out/manifest.json").read_text())["failed"]) == 1

    assert main([*RUN[3:], "--jobs", "1"]) == 1
    messages = capsys.readouterr().err
    assert "2 runs, 1 already done" in messages and messages.count(": started") == 1


@pytest.fixture
def cluster(tmp_path, wait_for):
    """The scheduler's address. Each worker has a folder of its own, with no book in it."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, **options) as scheduler, ExitStack() as stack:
        for name in "one", "two":
            (folder := tmp_path / name).mkdir()
            command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address]
            command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
            worker = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(worker.kill)
        wait_for(lambda: len(scheduler.scheduler.workers) == 2)
        yield scheduler.scheduler_address


@pytest.mark.slow
def test_a_cluster_loses_nothing_to_a_killed_worker_or_an_interruption(
    book, cluster, tmp_path, wait_for
):
    gate, command = tmp_path / "gate", [*RUN, "--scheduler", cluster]
    text = f"chapters: 1\nparameters: {{gate: '{gate}'}}\ngrid:\n  seed: "

    def worker_at_the_gate():
        (marker,) = wait_for(lambda: list(tmp_path.glob("gate.waiting.*")))
        return int(marker.suffix[1:])

    sweep(book, text + "[0, 1]")
    with subprocess.Popen(command) as bereaved:
        os.kill(worker_at_the_gate(), signal.SIGKILL)
        gate.touch()
    assert bereaved.returncode == 0
    written = {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}

    for path in tmp_path.glob("gate*"):
        path.unlink()
    sweep(book, text + "[0, 1, 2]")
    with subprocess.Popen(command) as interrupted:
        worker_at_the_gate()
        interrupted.send_signal(signal.SIGINT)
    assert interrupted.returncode == 130
    assert Path("out/results.csv").read_text().splitlines() == TABLE.splitlines()[:7]

    gate.touch()
    subprocess.run(command, check=True)
    assert Path("out/results.csv").read_text() == TABLE
    assert written == {path: path.stat().st_mtime_ns for path in written}
