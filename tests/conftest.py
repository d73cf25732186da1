import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

from orlbook import Log, read_log, tasks
from orlbook.dynamics.training import fit_ensemble
from orlbook.mdp import MDP

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

EXACT = json.loads(Path(__file__).with_name("exact.json").read_text())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def wait_for():
    """Polls a condition, and returns its first true value. The deadline only ends a hung test."""

    def wait(condition):
        deadline = time.monotonic() + 300
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    return wait


@pytest.fixture
def exact():
    """Small problems solved in rational arithmetic; the file states its conventions."""
    return EXACT


def _case(case):
    def tensor(name):
        return torch.tensor(case[name], dtype=torch.float64)

    terminal = torch.tensor([s in case.get("terminal_states", ()) for s in range(case["n_states"])])
    mdp = MDP(tensor("transitions"), tensor("rewards"), tensor("d0"), terminal)
    task = tasks.Task(
        mdp, tensor("pi_b"), tensor("pi_e"), gamma=case["gamma"], horizon=case.get("horizon")
    )
    groups = (case.get(group, {}) for group in ("estimates", "truth", "known_mistakes"))
    answers = {
        name: torch.tensor(answer["float"], dtype=torch.float64)
        for group in groups
        for name, answer in group.items()
    }
    return SimpleNamespace(task=task, mdp=mdp, gamma=case["gamma"], answers=answers)


@pytest.fixture(params=EXACT["episodic"], ids=lambda case: case["name"])
def episodic(request):
    case = _case(request.param)
    case.frame = pd.DataFrame(request.param["dataset"])
    case.log = read_log(case.frame)
    case.q_hat = torch.tensor(request.param["q_hat"], dtype=torch.float64)
    return case


@pytest.fixture
def discounted():
    return _case(EXACT["discounted"][0])


@pytest.fixture
def ragged_task():
    """Mild mismatch, and episodes that terminate at any step or are cut at the eighth."""
    rng = np.random.default_rng(1)
    mdp = tasks.random_mdp(5, 3, rng, stop=0.15, reward_noise=0.3)
    behavior = tasks.random_policy(mdp, rng, concentration=20)
    target = 0.6 * behavior + 0.4 * tasks.random_policy(mdp, rng, concentration=0.5)
    return tasks.Task(mdp, behavior, target, gamma=0.9, horizon=8)


@pytest.fixture
def compiler():
    if not shutil.which("g++"):
        pytest.skip("there is no C++ compiler")


@pytest.fixture
def outside_data():
    """The folder of public data sets that the repository may not hold."""
    if not (folder := os.environ.get("ORLBOOK_OUTSIDE_DATA")):
        pytest.skip("ORLBOOK_OUTSIDE_DATA is not set")
    return Path(folder)


def _drift(n_episodes, seed=0, *, stop=False):
    """s' = 0.8 s + (a, -a) + noise, and r = s_0 + a. With `stop`, episodes end once s'_0 > 1."""
    rng, length = np.random.default_rng(seed), 10
    state, steps = rng.uniform(-1, 1, (n_episodes, 2)), []
    for _ in range(length):
        action = rng.uniform(-1, 1, (n_episodes, 1))
        next_state = 0.8 * state + action * [1, -1] + 0.1 * rng.normal(size=state.shape)
        steps.append((state, action, state[:, 0] + action[:, 0], next_state))
        state = next_state
    columns = [torch.tensor(np.stack(x, 1)) for x in zip(*steps, strict=True)]
    ends = (columns[3][..., 0] > 1) & stop
    live = ends.cumsum(1) - ends.long() == 0
    rows = dict(zip(("state", "action", "reward", "next_state"), columns, strict=True))
    rows |= {"terminated": ends, "truncated": (torch.arange(length) == length - 1) & ~ends}
    offsets = torch.nn.functional.pad(live.sum(1).cumsum(0), (1, 0))
    return Log(offsets=offsets, **{name: x[live] for name, x in rows.items()})


def _fit(log, seed=0, **options):
    small = {"n_members": 3, "n_candidates": 4, "hidden_sizes": (32,), "batch_size": 128}
    return fit_ensemble(log, np.random.default_rng(seed), **small | {"steps": 2000} | options)


@pytest.fixture(scope="session")
def drift():
    return _drift


@pytest.fixture(scope="session")
def fit():
    """Fits a small dynamics ensemble."""
    return _fit


@pytest.fixture(scope="session")
def model():
    """An ensemble of `drift`, shared by the tests of dynamics and of the learners in it."""
    return _fit(_drift(500))


@pytest.fixture(scope="session")
def stopping_model():
    return _fit(_drift(1000, stop=True))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = "chromium", "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium is installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        yield (chromium := driver.chromium.launch(executable_path=program, args=quiet))
        chromium.close()
