"""The README and the manual: their examples run, and so do those of the last release."""

import json
import runpy
import shlex
import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import orlbook
from orlbook import tasks
from orlbook.cli import chapters, main
from orlbook.tasks import control

ROOT = Path(__file__).parents[1]
RELEASE = "312ff05"
TODAY = runpy.run_path(str(ROOT / "scripts/pin_release.py"))["examples"](ROOT)
PINNED = json.loads((ROOT / "tests/release" / RELEASE / "examples.json").read_text())["examples"]
PAGES = TODAY | {
    f"{RELEASE}/{page}": blocks
    for page, blocks in PINNED.items()
    if list(map(tuple, blocks)) != TODAY.get(page)
}
# These install packages, or need a cluster. `tests/book` runs papermill and Dask for itself.
NOT_RUN = {"pip", "conda", "papermill", "dask", "srun", "pre-commit", "pytest", "jupytext"}
NOT_RUN |= {"cd", "nbgrader"}


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A folder with the files that the examples speak of."""
    rng, doses = np.random.default_rng(0), np.array(["low", "high"])
    task = tasks.graph(4, behavior=0.5, target=0.7, slip=0.1)
    frame = task.collect(400, rng).to_frame()
    frame = frame.assign(action=doses[frame.action]).drop(columns="target_prob", errors="ignore")
    frame.rename(columns={"episode": "patient"}).to_csv(tmp_path / "visits.csv", index=False)
    for name, low in ("policy", 0.7), ("rival", 0.4):
        rows = [(s, dose, p) for s in range(8) for dose, p in (("low", low), ("high", 1 - low))]
        pd.DataFrame(rows, columns=["state", "action", "prob"]).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    walk = control.Causeway()
    walk.collect(walk.guide(), 10, rng, sample=True).save(tmp_path / "robot.npz")
    main(["init", str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    # `orlbook run` reads and checks its files and parameters, and stops before a kernel starts.
    monkeypatch.setattr(chapters, "_executor", lambda jobs, args: nullcontext(lambda jobs: ()))


@cache
def usage(script):
    return subprocess.check_output([sys.executable, script, "--help"], cwd=ROOT, text=True)


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "orlbook":
        assert main(words) == 0, line
    elif program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
    elif program == "python":
        flags = usage(words[0])
        assert all(word in flags for word in words if word.startswith("--")), line
    else:
        assert program in NOT_RUN, line


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, workplace):
    names = {}
    for language, code in PAGES[page]:
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)
        else:
            assert language in ("text", "bibtex")


def test_the_citation_names_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert citation["version"] == orlbook.__version__
    assert f"version = {{{orlbook.__version__}}}" in (ROOT / "docs/citing.md").read_text()
