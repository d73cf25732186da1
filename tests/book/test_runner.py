"""`orlbook list` and `orlbook run`, on a book of two tiny chapters."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from orlbook.book.outputs import results_of
from orlbook.cli import main


def run(*arguments):
    command = [sys.executable, "-m", "orlbook", "run", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def results():
    return pd.read_csv("out/results.csv").set_index(["chapter", "name"]).value


def test_list_shows_names_and_titles(book, capsys):
    assert main(["list"]) == 0
    assert capsys.readouterr().out == "01_first   A tiny chapter\n02_second  A tiny chapter\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "rat", "1"], "rate"),
        (["-p", "seed", "x"], "seed must be int"),
        (["--params", "smok"], "smoke"),
        (["01_frist"], "01_first"),
        (["--jobs", "0"], "jobs"),
        (["--timeout", "0"], "timeout"),
        (["--reuse-stale"], "for sweeps"),
        (["--out", "notebooks"], "replace the chapters"),
    ],
)
def test_a_mistake_exits_2_before_anything_runs(book, capsys, arguments, message):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.slow
def test_a_failure_spares_the_other_chapter_and_the_earlier_result(book, monkeypatch):
    decoy = Path("jupyter/kernels/python3/kernel.json")
    decoy.parent.mkdir(parents=True)
    decoy.write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))
    assert run("1", "-p", "rate", "1e-3").returncode == 0
    good = Path("out/01_first.ipynb").read_text()
    assert sys.executable in good

    book[0].preset("smoke").write_text("crash: true")
    outcome = run("--params", "smoke", "--jobs", "2")
    assert outcome.returncode == 1 and "asked to crash" in outcome.stderr
    assert Path("out/01_first.ipynb").read_text() == good
    assert results_of(nbformat.read("out/01_first.failed.ipynb", 4)) == {"doubled": 1}
    assert results()[:, "doubled"].to_dict() == {"01_first": 0.002, "02_second": 1}
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert list(manifest["failed"]) == ["01_first"] and "torch" in manifest["versions"]
    assert manifest["parameters"]["01_first"]["rate"] == 0.001
    assert manifest["chapters"]["02_second"]["skipped_claims"] == ["There is more than one size"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status"), [(["--params", "paper"], 1), (["-p", "rate", "3"], 0)]
)
def test_a_false_claim_fails_the_books_own_presets_and_is_a_finding_otherwise(
    book, arguments, status
):
    assert run("01", *arguments).returncode == status
    assert not pd.read_csv("out/claims.csv").set_index("claim").held["The rate is small"]
    assert len(results()) == (0 if status else 3)


@pytest.mark.slow
def test_a_false_claim_in_an_edited_copy_is_a_finding(book):
    Path("01_first.py").write_text(book[0].source.read_text().replace("below=1)", "below=0.1)"))
    assert run("01_first.py").returncode == 0
    assert not pd.read_csv("out/claims.csv").held.all()
