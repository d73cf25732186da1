"""Each folder here was written by the release that it is named after: `scripts/pin_release.py`."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def pin():
    return SimpleNamespace(**runpy.run_path(str(HERE.parents[1] / "scripts" / "pin_release.py")))


@pytest.fixture(scope="session", params=sorted(x.parent.name for x in HERE.glob("*/facts.json")))
def release(request):
    folder = HERE / request.param
    facts = json.loads((folder / "facts.json").read_text(encoding="utf-8"))
    return SimpleNamespace(folder=folder, **{"cells": {}} | facts)
