"""Columns and actions keep their meaning between a log, a network, an estimator and a simulator."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, learners, model_based, ope, read_log
from orlbook.fitting.wild_cells import tame_range
from orlbook.policies import align
from orlbook.tasks.control import rollout

BRIEF = {"steps": 3, "hidden_sizes": (8,), "progress": False}


@pytest.fixture
def table(rng):
    """No names and no labels come in sorted order."""
    n = 300
    states = {"z": rng.normal(100, 10, n), "a": rng.normal(size=n), "plan": ["y", "x"] * (n // 2)}
    actions = {"throttle": rng.uniform(50, 100, n), "brake": rng.uniform(0, 1, n)}
    rows = {"offer": ["none", "call", "mail"] * (n // 3), "episode": np.arange(n) // 10}
    return pd.DataFrame(states | actions | rows).assign(reward=rng.normal(size=n))


def log_of(table, action, state=("z", "a")):
    return read_log(table, columns={"state": list(state), "action": action, "behavior_prob": 1 / 3})


def test_a_network_takes_plain_numbers_and_actions_in_the_logs_order(table):
    log = log_of(table, "offer")
    units = learners.Run("bc", log, hidden_sizes=(8,)).learner.replay.units
    assert units.encoder.numbers.tolist() == [0, 1]
    assert units.actions.labels.tolist() == log.action_labels.tolist()


def test_an_estimator_takes_no_policy_that_orders_its_actions_otherwise(table):
    mixed = log_of(table, "offer", ["z", "plan"])
    policy = orlbook.train("bc", mixed, **BRIEF).deterministic()
    swapped = orlbook.train("bc", log_of(table, ["throttle", "brake"]), **BRIEF)
    for log, target in (mixed, policy), (log_of(table, ["brake", "throttle"]), swapped):
        with pytest.raises(InputError, match="align"):
            ope.neural_fqe(log, target, np.random.default_rng(0), gamma=0.5, steps=1)
    follows = ope.importance_weights(*align(mixed, policy)).log_w[mixed.first].isfinite()
    assert follows.tolist() == (policy.act(table) == table.offer)[::10].tolist()


def test_a_run_does_not_resume_with_its_inputs_in_another_order(table, tmp_path):
    orlbook.train("bc", log_of(table, "offer", ["z", "a", "plan"]), out=tmp_path, **BRIEF)
    renamed = log_of(table.rename(columns={"a": "zz"}), "offer", ["z", "zz", "plan"])
    with pytest.raises(InputError, match="other names"):
        orlbook.train("bc", renamed, out=tmp_path, resume=True, **BRIEF)


def test_a_simulator_gets_each_amount_under_its_name(table, rng):
    taken, box = [], gymnasium.spaces.Box(-200, 200, (1,))

    class Car(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-200, 200, (2,))
        action_space = gymnasium.spaces.Dict({"throttle": box, "brake": box})

        def reset(self, **options):
            return np.array([100.0, 0]), {}

        def step(self, action):
            taken.append(action)
            return np.array([100.0, 0]), 0.0, True, False, {}

    rollout(Car, orlbook.train("bc", log_of(table, ["throttle", "brake"]), **BRIEF), 1, rng)
    assert taken[0]["brake"] <= 1 and taken[0]["throttle"] >= 50


@pytest.mark.parametrize(
    ("far", "wild"), [([100, 300], False), ([300], True), ([-999, -9999], True), ([1e9, 2e9], True)]
)
def test_far_cells_that_vary_are_amounts_and_codes_are_not(far, wild, rng):
    x = np.where(rng.random(2000) < 0.04, rng.choice(far, 2000), rng.random(2000))
    assert (tame_range(torch.tensor(x)[:, None]) is not None) == wild


def test_a_wild_action_stops_a_new_run_unless_it_has_bounds(table):
    table.loc[5, "brake"] = 1e6
    with pytest.raises(InputError, match="1000000 in 'brake'"):
        orlbook.train("bc", log := log_of(table, ["throttle", "brake"]), **BRIEF)
    assert orlbook.train("bc", log, action_bounds=(0, 1e6), **BRIEF).info["steps"] == 3


def test_wild_cells_do_not_widen_what_a_model_takes_for_known(table, rng):
    wild = table.assign(a=table.a.mask(table.index % 33 == 0, -9999))
    logs = [log_of(x, ["throttle", "brake"]) for x in (table, wild)]
    model = model_based.fit_ensemble(logs[1], rng, steps=20, hidden_sizes=(8,), progress=False)
    clean, spoiled = (model_based.usual_disagreement(model, log) for log in logs)
    assert spoiled < 5 * clean
