"""What only the caller can vouch for, and the advice that asks for it."""

import inspect
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier

import orlbook
from orlbook import InputError, always, evaluate, tasks


def codes(report):
    return [reason.code for reason in report.findings]


def noise(rng, n=600):
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "y", "reward"])
    return frame.assign(action=rng.integers(2, size=n), behavior_prob=0.5)


def read(frame):
    return orlbook.read_log(frame, columns={"state": ["x", "y"]})


def test_estimated_propensities_need_unconfoundedness_alone(ragged_task, rng):
    log = replace(ragged_task.collect(1000, rng), behavior_prob=None)
    doubted = evaluate(log, ragged_task.target, gamma=0.9)
    assert codes(doubted) == ["estimated_probs"] and "markov" not in str(doubted)
    for word in "unconfounded", "markov":
        vouched = evaluate(log, ragged_task.target, gamma=0.9, **{word: True})
        assert (vouched.verdict, vouched.value) == ("reliable", doubted.value)


def test_unconfoundedness_does_not_vouch_for_a_model_of_several_steps(rng):
    task = tasks.graph(3, behavior=0.5, target=0.7, slip=0.2)
    options = {"gamma": task.gamma, "estimators": ["dm"], "unconfounded": True}
    assert codes(evaluate(task.collect(1000, rng), task.target, **options)) == ["assumes_markov"]


def test_a_model_of_one_step_needs_no_markov_property(rng):
    frame = noise(rng).assign(state=rng.integers(2, size=600)).drop(columns=["x", "y"])
    assert codes(evaluate(frame, always(1), estimators=["dm"])) == ["assumes_unconfounded"]
    assert not codes(evaluate(frame, always(1), estimators=["dm"], unconfounded=True))


def test_a_fitted_model_is_doubted_until_the_rows_are_said_to_be_new(rng):
    seen, fresh = noise(rng), noise(rng)
    lucky = np.where(seen.reward > 0, seen.action, 1 - seen.action)
    model = DecisionTreeClassifier(random_state=0).fit(seen[["x", "y"]], lucky)
    flattered = evaluate(read(seen), model, estimators=["wis"])
    assert flattered.value > 0.5 and codes(flattered) == ["maybe_in_sample"]
    honest = evaluate(read(fresh), model, estimators=["wis"], out_of_sample=True)
    assert honest.verdict == "reliable" and honest.interval[0] < 0 < honest.interval[1]
    against = evaluate(read(seen), always(1), baseline=model, estimators=["wis"])
    assert [(x.code, x.of_baseline) for x in against.findings] == [("maybe_in_sample", True)]


def test_a_nuisance_model_forgets_an_earlier_fit(rng):
    log = read(noise(rng, 200))
    fresh, used = (RandomForestRegressor(3, warm_start=True, random_state=0) for _ in range(2))
    used.fit(rng.normal(size=(50, 4)), np.full(50, 100.0))
    first, second = (evaluate(log, always(1), value_model=x).estimates for x in (fresh, used))
    assert first == second


def test_diagnostics_do_not_depend_on_what_another_estimator_happens_to_fit(rng):
    log = read(noise(rng).assign(reward=lambda frame: frame.reward + 3 * frame.x))
    peeking = orlbook.Estimator("peek", lambda evidence: evidence.values.v)
    alone, beside = (evaluate(log, always(1), estimators=["wis", *x]) for x in ([], [peeking]))
    assert alone.to_dict()["diagnostics"] == beside.to_dict()["diagnostics"]


def test_every_option_shows_in_the_signature_and_none_is_ignored(rng):
    assert inspect.signature(evaluate).parameters["confidence"].default == 0.95
    with pytest.raises(TypeError, match="gama"):
        evaluate(noise(rng), always(1), gama=1)
    with pytest.raises(InputError, match="does not take by="):
        orlbook.improve(noise(rng), by="x")
