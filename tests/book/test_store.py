"""An output folder never mixes, loses or passes off a result without saying so.

The cells run in this process, since no kernel is needed to test what becomes of their results.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path

import jupytext
import nbformat
import pandas as pd
import pytest

from orlbook._utils import run_store
from orlbook.book.runner import provenance
from orlbook.book.runner.execution import Outcome
from orlbook.cli import chapters, main

SAVED = Path(__file__).with_name("saved")


@pytest.fixture
def run(probes, monkeypatch, capsys):
    """Gives `orlbook run` its arguments, and returns its notices. `ran` has the seeds that ran."""

    def execute(job):
        run.ran.append(job.parameters["seed"])
        inputs, notebook, error = provenance.machine(job.parameters), deepcopy(job.notebook), None
        names = dict(job.parameters)
        try:
            exec("\n".join(cell.source for cell in notebook.cells[2:]), names)
            metadata = {"orlbook": {"results": names["results"]}}
            notebook.cells[-1].outputs = [nbformat.v4.new_output("display_data", metadata=metadata)]
        except ArithmeticError as failure:
            error = repr(failure)
        return Outcome(job, notebook, 0, inputs, error)

    def run(*arguments, status=0):
        run.ran = []
        assert main(["run", *map(str, arguments)]) == status
        return capsys.readouterr().err

    monkeypatch.setattr(chapters, "_executor", lambda *_: nullcontext(lambda x: map(execute, x)))
    return run


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A source file of a stand-in for the package."""
    (source := tmp_path / "library" / "module.py").parent.mkdir()
    source.write_text("x = 1")
    monkeypatch.setattr(run_store, "PACKAGE", source.parent)
    return source


def sweep(seeds, **parameters):
    spec = {"chapters": 1, "parameters": parameters, "grid": {"seed": seeds}}
    Path("sweep.yaml").write_text(json.dumps(spec))
    return "--params", "sweep.yaml"


def values(name, folder="out"):
    table = pd.read_csv(Path(folder, "results.csv"))
    return table.value[table.name == name].tolist()


def manifest(folder="out"):
    return json.loads(Path(folder, "manifest.json").read_text())


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def assert_summaries_describe(*folders):
    for folder in map(Path, folders):
        about = manifest(folder)
        listed = {x["notebook"] for x in (*about["chapters"].values(), *about["failed"].values())}
        held = [*folder.glob("*.ipynb"), *folder.glob("runs/*.ipynb")]
        assert listed == {path.relative_to(folder).as_posix() for path in held}
        assert len(values("seed", folder)) == len(about["chapters"])


@pytest.mark.parametrize(
    ("file", "parameters"),
    [
        ("log.csv", {"log_file": "log.csv"}),
        ("minari/data/part", {"log_file": "minari"}),
        ("home/log.csv", {"extra_files": ["~/log.csv"]}),
    ],
)
def test_a_sweep_runs_again_what_read_data_that_has_changed(run, file, parameters, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    write(file, "1")
    run(*sweep([0], **parameters))
    write(file, "1")
    run(*sweep([0, 1], **parameters))
    assert run.ran == [1]
    write(file, "2")
    assert "2 runs are stale" in run(*sweep([0, 1, 2], **parameters))
    assert run.ran == [0, 1, 2] and not manifest()["mixed"]
    assert values("seed", "out/earlier_1") == [0, 1]
    assert_summaries_describe("out", "out/earlier_1")


def test_a_sweep_runs_again_after_a_change_to_the_library_unless_told_not_to(run, library):
    run(*sweep([0]))
    before = manifest()["sources_hash"]
    write(library.parent / "_book/notebooks/01_shipped.py", "no part of the library")
    assert not run(*sweep([0])).count("Note") and run.ran == []

    library.write_text("x = 2")
    assert "the library has changed" in run(*sweep([0]), "--reuse-stale")
    assert run.ran == []
    assert "the same library" in run(*sweep([0, 1]), "--reuse-stale")
    marks = pd.read_csv("out/results.csv").groupby("seed").outdated.count()
    assert marks.tolist() == [2, 0] and manifest()["mixed"] == ["library"]

    run(*sweep([0, 1]))
    assert run.ran == [0] and manifest()["sources_hash"] != before
    assert "outdated" not in pd.read_csv("out/results.csv")


def test_the_sources_hash_covers_all_that_runs_and_no_editors_copy(library):
    hashes = [run_store.sources_hash()]
    for name in ".ipynb_checkpoints/module-checkpoint.py", "module.py~", "data.csv", "page.html":
        write(library.parent / name, "text")
        hashes.append(run_store.sources_hash())
    assert [hashes.index(x) for x in hashes] == [0, 0, 0, 3, 4]


def test_data_that_changes_during_a_sweep_is_reported_and_then_made_good(run):
    write("log.csv", "1")
    arguments = sweep([0, 1], log_file="log.csv", action="Path(log_file).write_text('2')")
    assert "did not all use the same log.csv" in run(*arguments)
    run(*arguments)
    assert run.ran == [0] and not manifest()["mixed"]


def test_text_that_happens_to_name_a_folder_does_not_spoil_a_sweep(run):
    arguments = sweep([0, 1], extra_files=["out", ".", "..", "/", "x" * 5000])
    run(*arguments)
    assert "Note" not in run(*arguments) and run.ran == []


def test_a_log_that_is_gone_leaves_its_runs_with_a_notice(run):
    write("log.csv", "1")
    run(*sweep([0], log_file="log.csv"))
    Path("log.csv").unlink()
    assert "log.csv is not found" in run(*sweep([0], log_file="log.csv")) and run.ran == []


def test_a_narrowed_sweep_sets_runs_aside_and_a_widened_one_takes_them_back(run):
    run(*sweep([0, 1, 2]))
    assert "out/earlier_1" in run(*sweep([1]))
    assert values("seed") == [1] and values("seed", "out/earlier_1") == [0, 2]
    run(*sweep([0, 1]))
    assert run.ran == [] and values("seed", "out/earlier_1") == [2]
    assert_summaries_describe("out", "out/earlier_1")
    run(*sweep([0, 1, 2, 3]))
    assert run.ran == [3] and values("seed") == [0, 1, 2, 3] and not Path("out/earlier_1").exists()


def test_chapters_and_a_sweep_take_turns_in_a_folder(run):
    write("out/runs/mine.json", "{}")
    run(*sweep([1, 2]))
    assert "out/earlier_1" in run("-p", "seed", 7)
    assert values("seed") == [7, 7]
    assert_summaries_describe("out", "out/earlier_1")
    assert "out/earlier_2" in run(*sweep([1, 2])) and run.ran == []
    assert values("seed") == [1, 2] and values("seed", "out/earlier_2") == [7, 7]
    assert_summaries_describe("out", "out/earlier_2")
    assert Path("out/runs/mine.json").exists()


def test_a_replaced_chapter_is_kept_and_another_stays_in_the_tables(run, library):
    run("-p", "seed", 1)
    library.write_text("x = 2")
    assert "out/earlier_1" in run(1, "-p", "seed", 2)
    assert values("seed") == [2, 1] and values("seed", "out/earlier_1") == [1]
    assert list(manifest()["outdated"]) == ["02_probe"]
    assert_summaries_describe("out", "out/earlier_1")


def test_a_stale_run_stays_until_a_new_one_succeeds_and_returns_with_its_library(run, library):
    arguments = sweep([0, 1], action="1 / (not (seed and Path('broken').exists()))")
    run(*arguments)
    library.write_text("x = 2")
    write("broken", "")
    run(*arguments, status=1)
    assert values("seed") == [0, 1] and len(manifest()["outdated"]) == 1
    assert_summaries_describe("out", "out/earlier_1")
    library.write_text("x = 1")
    run(*arguments)
    assert run.ran == [] and not manifest()["mixed"] and values("seed", "out/earlier_2") == [0]


def test_a_damaged_record_is_kept_and_its_run_repeated_and_a_newer_one_is_refused(run):
    run(*sweep([0]))
    (record,) = Path("out/runs").glob("*.json")
    record.write_text("{")
    run(*sweep([0]))
    assert run.ran == [0] and [x.read_text() for x in Path().glob("out/*/runs/*.json")] == ["{"]
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 99'))
    run(*sweep([0]), status=2)


def test_a_parameter_reaches_the_tables_as_text(run):
    spec = {"chapters": 1, "grid": {"action": ["+1", "0\r-1"]}}
    write("sweep.yaml", json.dumps(spec))
    run("--params", "sweep.yaml")
    assert pd.read_csv("out/results.csv").action.unique().tolist() == ["'+1", "0\r-1"]


def test_a_later_failure_marks_the_earlier_numbers_until_a_success(run):
    run()
    assert "a later run failed" in run(1, "-p", "action", "1 / 0", status=1)
    marks = pd.read_csv("out/results.csv").groupby("chapter").outdated.count()
    assert marks.tolist() == [2, 0] and list(manifest()["outdated"]) == ["01_probe"]
    run(1)
    assert list(pd.read_csv("out/results.csv")) == ["chapter", "name", "value"]
    assert_summaries_describe("out", "out/earlier_1")


def test_files_that_no_run_wrote_are_not_overwritten(run):
    for name in "results.csv", "01_probe.ipynb", "02_notes.ipynb":
        write(f"out/{name}", name)
    run(1)
    kept = {path.name: path.read_text() for path in Path("out").glob("earlier_*/*")}
    assert kept == {name: name for name in ("results.csv", "01_probe.ipynb")}
    assert Path("out/02_notes.ipynb").exists()


@pytest.mark.parametrize("release", ["sweep_3f83026", "sweep_312ff05"])
def test_a_sweep_of_a_release_opens_whole(run, release):
    saved = SAVED / release
    old = pd.concat(map(pd.read_csv, saved.rglob("results.csv"))).sort_values(["seed", "name"])
    shutil.copytree(saved, "out")
    run(*sweep([0, 1]))
    assert run.ran == [0, 1]
    kept = {path.read_bytes() for path in Path("out").glob("earlier_*/runs/*")}
    assert kept == {path.read_bytes() for path in saved.glob("**/runs/*")}
    tables = pd.concat(map(pd.read_csv, Path("out").glob("earlier_*/results.csv")))
    assert tables.sort_values(["seed", "name"]).values.tolist() == old.values.tolist()

    shutil.copytree(saved, "again")
    run(*sweep([0, 1]), "--out", "again", "--reuse-stale")
    table = pd.read_csv("again/results.csv")
    assert run.ran == [] and table.pop("outdated").notna().all()
    assert table.values.tolist() == old.values.tolist() and list(table) == list(old)
    assert manifest(saved).keys() <= manifest("again").keys()


def test_the_chapters_of_a_release_open_whole(run):
    shutil.copytree(saved := SAVED / "chapters_312ff05", "out")
    run(1, "-p", "seed", 5)
    assert values("seed") == [5, 0] and manifest()["failed"] == manifest(saved)["failed"]
    assert manifest()["outdated"] == manifest(saved)["outdated"]
    run(2)
    kept = {path.name: path.read_bytes() for path in Path("out").glob("earlier_*/*.ipynb")}
    assert kept == {path.name: path.read_bytes() for path in saved.glob("*.ipynb")}
    assert_summaries_describe("out", "out/earlier_1", "out/earlier_2")


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("notebooks/01_probe.ipynb", "notebooks/01_probe.ipynb"),
        ("notebooks/01_probe.ipynb", "01_probe.ipynb"),
        ("elsewhere/01_probe.py", "elsewhere/01_probe.py"),
    ],
)
def test_the_file_that_was_named_runs(run, file, named):
    notebook = jupytext.read("notebooks/01_probe.py")
    Path(file).parent.mkdir(exist_ok=True)
    jupytext.write(notebook, file)
    assert "differs" not in run(named)
    notebook.cells[-1].source = notebook.cells[-1].source.replace("0.0", "77.0")
    jupytext.write(notebook, file)
    assert "differs from" in run(named) and values("read") == [77]
    run(named, *sweep([0]))
    assert values("read") == [77]
    run(1)
    assert values("read") == [0]


def test_an_edited_parameter_that_the_preset_overrules_is_reported(run):
    write("params/default/01_probe.yaml", "seed: 0")
    notebook = jupytext.read("notebooks/01_probe.py")
    notebook.cells[1].source = notebook.cells[1].source.replace("int = 0", "int = 5")
    jupytext.write(notebook, "01_probe.ipynb")
    assert "overrules seed = 5 in 01_probe.ipynb" in run("01_probe.ipynb") and run.ran == [0]
    assert "overrules" not in run("01_probe.ipynb", "-p", "seed", 5) and run.ran == [5]


def test_a_named_file_that_is_absent_damaged_ambiguous_or_of_another_kind_is_refused(run):
    write("01_probe.md", "# Notes")
    for name in "typo/01_probe.ipynb", "01_probe.md":
        assert f"there is no notebook {name}" in run(name, status=2)
    write("01_probe.py", "x = 1")
    assert "Name one" in run("01_probe.py", "notebooks/01_probe.py", status=2)
    write("notebooks/01_probe.ipynb", "{")
    assert "cannot be read as a notebook" in run("notebooks/01_probe.ipynb", status=2)


@pytest.mark.slow
def test_an_unwritable_folder_is_reported_before_anything_runs(probes):
    # Root may write anywhere, unless it gives that right up.
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if humble and not (shutil.which("setpriv") and subprocess.call([*humble, "true"]) == 0):
        pytest.skip("root cannot be kept out of a folder here")
    Path("out").mkdir(mode=0o555)
    done = subprocess.run([*humble, sys.executable, "-m", "orlbook", "run"], capture_output=True)
    assert done.returncode == 2
    assert done.stderr == b"orlbook: error: the folder out cannot be written: Permission denied\n"
