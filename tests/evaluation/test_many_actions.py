"""Tables with hundreds of actions: right answers, from no table of all rows by all actions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import orlbook
from orlbook import always
from orlbook.fitting import choices

N_ROWS, N_ACTIONS = 12_000, 300


def mean(x, action):
    return 2 * np.sin(3 * x) + 4 * (action == np.where(x > 0, 7, 211)) + (action % 2)


@pytest.fixture
def log(rng):
    x, action = rng.normal(size=N_ROWS), rng.integers(N_ACTIONS, size=N_ROWS)
    reward = mean(x, action) + 0.3 * rng.normal(size=N_ROWS)
    table = pd.DataFrame({"state_0": x, "action": action, "reward": reward})
    return orlbook.read_log(table.assign(behavior_prob=1 / N_ACTIONS))


@pytest.fixture
def no_whole_table(monkeypatch):
    monkeypatch.setattr(choices, "_MOST_ENTRIES", N_ROWS * N_ACTIONS // 2)


def test_a_rule_gets_a_critic_that_explains_the_state(log, no_whole_table):
    estimates = orlbook.evaluate(log, always(3)).estimates
    assert estimates["dr"].value == pytest.approx(1, abs=0.25)
    assert estimates["dr"].std_error < estimates["wis"].std_error / 2


def test_a_tree_finds_the_two_actions_that_pay(log, no_whole_table):
    policy = orlbook.train("tree", log, progress=False)
    assert policy.act([[-1.0], [-0.5], [0.5], [1.0]]).tolist() == [211, 211, 7, 7]


def test_a_users_model_is_asked_only_about_actions_that_are_taken(log):
    asked = []

    class Counting(Ridge):
        def predict(self, x):
            asked.append(len(x))
            return super().predict(x)

    orlbook.evaluate(log, always(3), value_model=Counting())
    assert sum(asked) < 3 * N_ROWS


def test_a_mixture_is_worth_the_mean_of_its_parts(log):
    def mixture(state):
        return np.tile(np.isin(np.arange(N_ACTIONS), [3, 8]) / 2, (len(state), 1))

    whole, *parts = (
        orlbook.evaluate(log, x, estimators=["dm"]).estimates["dm"].value
        for x in (mixture, always(3), always(8))
    )
    assert whole == pytest.approx(np.mean(parts))


def test_a_tree_keeps_actions_that_pay_only_through_an_interaction(rng):
    def reward(x, action):
        by_one = 0.7 * (action < 80) * (2 * (x[:, 0] == action % 2) - 1)
        return by_one + 3 * (action >= 98) * (2 * (x.sum(1) % 2 == action % 2) - 1)

    x, action = rng.integers(2, size=(10_000, 2)), rng.integers(100, size=10_000)
    table = pd.DataFrame(x, dtype=float).add_prefix("state_").assign(action=action)
    table = table.assign(reward=rng.normal(reward(x, action)), behavior_prob=0.01)
    policy = orlbook.train("tree", table, progress=False)
    assert policy.act([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [98, 99, 99, 98]
