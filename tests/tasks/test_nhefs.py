import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from orlbook import tasks

CATEGORIES = ["sex", "race", "education", "exercise", "active"]
NUMBERS = ["age", "smokeintensity", "smokeyrs", "wt71"]


def test_the_table_is_whole_and_not_recoded():
    table = pd.read_csv(tasks.data_folder() / "nhefs.csv", dtype=str)
    assert len(table) == table.seqn.nunique() == 1629 and table.wt82_71.isna().sum() == 63
    assert set(table.sex) == {"0", "1"} and set(table.education) == set("12345")


def test_the_log_holds_those_with_an_outcome():
    log = tasks.nhefs()
    assert (log.n_episodes, log.n_steps, log.action.sum()) == (1566, 1566, 403)
    kinds = {column.name: column.kind for column in log.state_space.columns}
    assert kinds == dict.fromkeys(CATEGORIES, "label") | dict.fromkeys(NUMBERS, "number")
    assert log.action_space.names == ["qsmk"] and "63 of 1,629" in log.notes[0]
    gap = log.reward[log.action == 1].mean() - log.reward[log.action == 0].mean()
    assert gap == pytest.approx(2.54, abs=0.005)


def test_hernan_and_robins_weighting_gives_their_effect():
    people = tasks.nhefs().to_frame()
    people = people.rename(columns=people.attrs["own_names"])
    z = (people[NUMBERS] - people[NUMBERS].mean()) / people[NUMBERS].std()
    dummies = pd.get_dummies(people[CATEGORIES].astype(str), drop_first=True)
    x = np.column_stack([np.ones(len(z)), z, z**2, dummies]).astype(float)
    quit, gain = people.qsmk.to_numpy(), people.reward.to_numpy()
    fit = minimize(lambda w: np.logaddexp(0, x @ w).sum() - quit @ x @ w, np.zeros(x.shape[1]))
    p = expit(x @ fit.x)
    effect = np.average(gain, weights=quit / p) - np.average(gain, weights=(1 - quit) / (1 - p))
    assert effect == pytest.approx(3.44, abs=0.005)
