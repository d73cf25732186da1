"""The real chapters, apart from what nbval checks."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import yaml

from orlbook.book.chapters import PRESETS, list_chapters
from orlbook.book.outputs import claims_of, results_of
from orlbook.book.parameters import declared, resolve
from orlbook.book.runner.building import problems
from orlbook.cli import main

BOOK = Path(__file__).parents[2]
every_chapter = pytest.mark.parametrize("chapter", list_chapters(BOOK), ids=lambda c: c.name)


@every_chapter
def test_the_stored_notebook_is_its_source_executed(chapter):
    assert list(problems(chapter)) == []
    assert claims_of(nbformat.read(chapter.stored, 4))


@every_chapter
def test_the_default_preset_is_the_parameters_cell(chapter):
    cell = {name: default for name, (_, default) in declared(chapter).items()}
    assert yaml.safe_load(chapter.preset("default").read_text()) == cell
    assert (cell["seed"], cell["device"], cell["full_size"]) == (0, "cpu", True)


@every_chapter
@pytest.mark.parametrize("preset", PRESETS)
def test_papermill_reads_a_preset_as_the_runner_does(chapter, preset):
    plain = yaml.safe_load(chapter.preset(preset).read_text())
    (ours,) = resolve([chapter], preset, {})
    assert plain == {name: ours[name] for name in plain}
    assert ours["full_size"] == (preset != "smoke")


@pytest.mark.slow
@pytest.mark.parametrize(
    "chapter", [c for c in list_chapters(BOOK) if c.name[:2] != "01"], ids=lambda c: c.name
)
def test_the_smoke_preset_runs_every_cell(chapter, tmp_path):
    assert main(["run", chapter.name, "--params", "smoke", "--out", str(tmp_path)]) == 0
    assert pd.read_csv(tmp_path / "claims.csv").held.all()


@pytest.mark.slow
def test_plain_papermill_runs_the_first_chapter_with_the_same_file(tmp_path):
    chapter, out = list_chapters(BOOK)[0], tmp_path / "out.ipynb"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [
        sys.executable,
        "-m",
        "papermill",
        chapter.stored,
        out,
        "-f",
        chapter.preset("smoke"),
    ]
    subprocess.run(command, check=True, env=os.environ | {"PATH": path}, capture_output=True)
    executed, stored = (nbformat.read(x, 4) for x in (out, chapter.stored))
    assert {row["held"] for row in claims_of(executed)} == {True, None}
    assert results_of(executed) != results_of(stored)


@pytest.mark.slow
def test_the_last_chapter_gives_the_published_open_bandit_value(tmp_path):
    params = BOOK / "params" / "11_your_own_log_open_bandit.yaml"
    assert main(["run", "--params", str(params), "--out", str(tmp_path)]) == 0
    results = pd.read_csv(tmp_path / "results.csv").set_index("name").value
    ratio = results["estimates/is/value"] / results["log/mean_return"]
    assert ratio == pytest.approx(1.198126, abs=1e-6)
