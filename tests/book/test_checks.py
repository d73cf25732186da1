"""The checks on stored notebooks can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from orlbook.book.chapters import Chapter
from orlbook.book.runner.building import build, problems

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(make_book, tmp_path_factory):
    (chapter,) = make_book(tmp_path_factory.mktemp("book"), ["01_first"])
    build(chapter)
    shutil.copy(Path(__file__).parents[2] / "conftest.py", chapter.book)
    return chapter


@pytest.fixture
def chapter(built, tmp_path):
    return Chapter(shutil.copytree(built.book, tmp_path / "book"), built.name)


def nbval(chapter):
    """The numbers of the code cells that fail."""
    command = [sys.executable, "-m", "pytest", "-rfp", "--nbval", "--nbval-current-env"]
    done = subprocess.run(
        [*command, chapter.stored], cwd=chapter.book, capture_output=True, text=True
    )
    lines = [line.split() for line in done.stdout.splitlines() if ".ipynb::Cell" in line]
    outcomes = {int(line[2]): line[0] for line in lines if line[0] in ("PASSED", "FAILED")}
    assert len(outcomes) == 5, done.stdout
    return sorted(cell for cell, outcome in outcomes.items() if outcome == "FAILED")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_fresh_build_passes_and_so_does_drift_within_a_tolerance(chapter):
    assert not list(problems(chapter))
    edit(chapter.stored, '"neural": 10.0', '"neural": 10.4')
    assert nbval(chapter) == []


def test_a_picture_inside_html_is_not_compared(chapter):
    edit(chapter.stored, "</details>", "<img src='data:image/png;base64,AAAA'></details>")
    assert nbval(chapter) == []


def test_an_altered_output_an_altered_hidden_number_and_too_much_drift_each_fail(chapter):
    edit(chapter.stored, "the rate is 0.5", "the rate is 0.6")
    edit(chapter.stored, '"doubled": 1.0', '"doubled": 1.0001')
    edit(chapter.stored, '"neural": 10.0', '"neural": 10.6')
    assert nbval(chapter) == [1, 2, 3]


def test_a_false_claim_fails_even_in_a_cell_whose_output_is_ignored(chapter, monkeypatch):
    monkeypatch.setenv("TINY_DRIFT", "1")
    assert nbval(chapter) == [4]


def test_an_unexecuted_cell_fails(chapter):
    notebook = nbformat.read(chapter.stored, 4)
    notebook.cells[2].update(execution_count=None, outputs=[])
    nbformat.write(notebook, chapter.stored)
    assert list(problems(chapter)) == ["cell 2 was never executed"]


def test_a_name_recorded_twice_fails(chapter):
    edit(chapter.stored, '"neural": 10.0', '"doubled": 10.0')
    assert list(problems(chapter)) == ["doubled is recorded more than once"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("2 * rate", "3 * rate"), ("A tiny", "A small"), (' tags=["nbval-ignore-output"]', "")],
)
def test_a_pair_out_of_step_fails(chapter, old, new):
    edit(chapter.source, old, new)
    (problem,) = problems(chapter)
    assert "differs between the .py and the .ipynb" in problem
