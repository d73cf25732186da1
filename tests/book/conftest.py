import shutil
from pathlib import Path

import pytest

from orlbook.book.chapters import Chapter

SOURCE = """\
# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A tiny chapter

# %% tags=["parameters"]
seed: int = 0
full_size: bool = True
rate: float = 0.5
sizes: list[int] = [1, 2]
name: str = "plain"
crash: bool = False
gate: str = ""

# %%
import os
import sys
import time

from orlbook.book import claim, conclude, record, setup

setup("NAME", globals())
print("the rate is", rate)

# %%
record(doubled=2 * rate, show=False)
assert not crash, "asked to crash"
while gate and seed > 0 and not os.path.exists(gate):
    open(f"{gate}.waiting.{os.getppid()}", "w").close()
    time.sleep(0.1)

# %% tags=["nbval-ignore-output"]
record(neural=10.0, tolerance=0.5)
claim("The rate is small", rate + float(os.environ.get("TINY_DRIFT", 0)), below=1)
claim("There is more than one size", len(sizes), above=1, needs_full_size=True)
print(sys.executable)

# %% tags=["nbval-ignore-output"]
record(seed=seed)
conclude()
"""


@pytest.fixture(scope="session")
def make_book():
    def make(folder, names=("01_first", "02_second")):
        presets = {"default": "rate: 0.5", "smoke": "full_size: false", "paper": "rate: 5.0"}
        for name in names:
            chapter = Chapter(folder, name)
            texts = {chapter.preset(preset): text for preset, text in presets.items()}
            for path, text in (texts | {chapter.source: SOURCE.replace("NAME", name)}).items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        return [Chapter(folder, name) for name in names]

    return make


@pytest.fixture
def book(make_book, tmp_path, monkeypatch):
    """Two tiny chapters in the current folder. Their claim is false at the paper preset.

    Given a `gate`, a run with a seed above 0 waits for that file, and leaves one that names the
    process that started its kernel.
    """
    monkeypatch.chdir(tmp_path)
    return make_book(tmp_path)


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """Two chapters in the current folder that import no torch, so their kernels start quickly."""
    monkeypatch.chdir(tmp_path)
    for name in "01_probe", "02_probe":
        chapter = Chapter(tmp_path, name)
        for path in chapter.source, chapter.preset("default"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        shutil.copy(Path(__file__).with_name("saved") / "probe.py", chapter.source)
