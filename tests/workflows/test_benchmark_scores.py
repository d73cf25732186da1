import numpy as np
import pandas as pd
import pytest

from orlbook import InputError, benchmark, summarize
from orlbook.cli import main
from orlbook.tasks import control


def runs_of(**scores):
    """From each learner's [logs, seeds] scores."""
    rows = [
        {"algorithm": name, "log": log, "seed": seed, "score": x, "logged_score": 1}
        for name, table in scores.items()
        for (log, seed), x in np.ndenumerate(np.array(table, float))
    ]
    return pd.DataFrame(rows)


def test_the_middle_half_is_of_all_logs_pooled_and_a_failure_scores_nothing():
    table = summarize(runs_of(bc=[[1, 1], [3, 3]], iql=[[np.nan, 1, 2, 100], [3, 4, 5, 6]]))
    assert table.iqm.to_dict() == {"iql": 3.5, "bc": 2}
    assert table.loc["bc"].tolist() == [2, 2, 2, 1, 1, 1]  # seeds are drawn within each log
    assert table.multiple["iql"] == 121 / 8 / 2


def test_with_ten_seeds_the_interval_nearly_keeps_its_promise(rng):
    means = np.arange(8)[:, None] / 2
    tables = [summarize(runs_of(a=rng.normal(means, size=(8, 10)))).loc["a"] for _ in range(100)]
    assert np.mean([x.low < 1.75 < x.high for x in tables]) > 0.85
    assert np.mean([x.high - x.low for x in tables]) < 0.6


def test_one_seed_gives_no_interval():
    table = summarize(runs_of(bc=[[1], [2]], iql=[[2], [4]]))
    assert table.loc["iql"].dropna().to_dict() == {"iqm": 3, "multiple": 2}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x[:-2], "iql has no run on 1"),
        (lambda x: pd.concat([x, x]), "several runs of one seed"),
        (lambda x: x.assign(logged_score=np.nan), "reference"),
        (lambda x: x.drop(columns="seed"), "lack 'seed'"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(spoil, cause):
    with pytest.raises(InputError, match=cause):
        summarize(spoil(runs_of(bc=np.ones((2, 2)), iql=np.ones((2, 2)))))


MINE = """
from orlbook import learners

class Mine(learners.Learner):
    trains, bootstraps = ("actor",), False

    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.actor = workshop.actor()

    def actor_loss(self, batch):
        return -self.actor(batch.state).log_prob(batch.action)
"""


@pytest.mark.slow
def test_the_command_takes_a_users_class_and_draws_the_scores(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # so that sys.path is put back
    (tmp_path / "my_learners.py").write_text(MINE)
    line = "benchmark Hopper-v5/sac-medium-replay --out b --seeds 0 1 --steps 2 --episodes 1"
    line += " -p hidden_sizes [4] --algorithms bc"
    assert main([*line.split(), "my_learners:Mine"]) == 0
    assert set(summarize(pd.read_csv("b/results.csv")).index) == {"bc", "mine"}
    assert "IQM" in capsys.readouterr().out and (tmp_path / "b/scores.png").stat().st_size
    assert main([*line.split(), "my_learners:Other"]) == 2
    assert "cannot be imported" in capsys.readouterr().err


@pytest.mark.slow
def test_by_default_only_learners_that_take_the_settings_run():
    log = control.dataset("Pendulum-v1", "random", n_steps=200)
    brief = {"seeds": [0], "steps": 1, "episodes": 1, "hidden_sizes": (4,), "generator_sizes": (4,)}
    runs = benchmark(log, simulator="Pendulum-v1", published=True, n_step=2, **brief)
    assert {"bc", "cql", "edac"} <= set(runs.algorithm) and {"fql", "mopo"}.isdisjoint(
        runs.algorithm
    )
