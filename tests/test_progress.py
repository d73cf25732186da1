import threading
from contextlib import redirect_stderr
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import orlbook
from orlbook import always
from orlbook._utils import progress
from orlbook.learners import Run


@pytest.fixture(autouse=True)
def bars(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE")
    monkeypatch.setattr(progress, "_PATIENCE", 0.01)
    for name in "_REFRESH", "_REFRESH_IN_A_FILE":
        monkeypatch.setattr(progress, name, 0.01)


@pytest.fixture
def table(rng):
    columns = {"state_0": rng.normal(size=200), "action": rng.integers(2, size=200)}
    return pd.DataFrame(columns).assign(reward=rng.normal(size=200), behavior_prob=0.5)


CALLS = {
    "evaluate": lambda log, **options: orlbook.evaluate(log, always(1), **options),
    "sensitivity": lambda log, **options: orlbook.sensitivity(log, always(1), **options),
    "rank": lambda log, **options: orlbook.rank(log, {"a": always(1)}, **options),
    "improve": lambda log, **options: orlbook.improve(log, candidates=["tree"], **options),
    "tree": lambda log, **options: orlbook.train("tree", log, **options),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_that_is_stuck_in_a_fit_says_where(name, table, capsys, wait_for, monkeypatch):
    shown = []

    def drawn():
        shown.append(capsys.readouterr().err)
        return any(x.startswith(name) and "value model" in x for x in "".join(shown).split("\r"))

    class Waiting(Ridge):
        def fit(self, x, y):
            wait_for(drawn)
            return super().fit(x, y)

    CALLS[name](table, value_model=Waiting())
    *_, last, after = ("".join(shown) + capsys.readouterr().err).split("\r")
    assert not last.strip() and not after
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    CALLS[name](table, progress=False)
    assert not capsys.readouterr().err


def test_a_quick_call_shows_nothing(table, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 3600)
    orlbook.evaluate(table, always(1))
    assert not capsys.readouterr().err


def test_a_failure_takes_its_bar_with_it(table):
    run, before = Run("bc", orlbook.read_log(table), hidden_sizes=(4,)), threading.active_count()
    with pytest.raises(np.linalg.LinAlgError) as kept:
        run.train(3, report_every=1, callback=lambda policy: np.linalg.inv([[0]]))
    assert kept.traceback and threading.active_count() == before


def test_standard_error_may_be_any_writer(table):
    written = []
    with redirect_stderr(SimpleNamespace(write=written.append, flush=lambda: None)):
        orlbook.evaluate(table, always(1), progress=True)
    assert "evaluate" in "".join(written)
