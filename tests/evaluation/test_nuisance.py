"""Users' own nuisance models, and logs that are too large for any."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import orlbook
from orlbook import InputError, always, evaluate
from orlbook.policies import GaussianPolicy


def read(rng, length=1, n=600):
    """A call adds 1 to a reward that is exactly linear, and goes more often to the old."""
    frame = pd.DataFrame({"age": rng.normal(50, 10, n), "plan": rng.choice(["gold", "free"], n)})
    frame["offer"] = np.where(rng.random(n) < frame.age / 100, "call", "none")
    frame["reward"] = frame.age / 10 + 2 * (frame.plan == "gold") + (frame.offer == "call")
    frame["episode"] = np.arange(n) // length
    return orlbook.read_log(frame, columns={"state": ["plan", "age"], "action": "offer"})


def picking(model, numbers, labels):
    parts = (StandardScaler(), numbers), (OneHotEncoder(), labels)
    return make_pipeline(make_column_transformer(*parts), model)


@pytest.mark.parametrize(
    ("numbers", "labels"),
    [
        (["age"], ["plan"]),
        (["age"], ["plan", "offer"]),
        (
            make_column_selector(dtype_include="number"),
            make_column_selector(dtype_exclude="number"),
        ),
    ],
)
def test_a_value_model_that_picks_its_columns_still_sees_the_action(numbers, labels, rng):
    log, model = read(rng), picking(LinearRegression(), numbers, labels)
    options = {"value_model": model, "behavior_model": LogisticRegression()}
    report = evaluate(log, always("call"), baseline=always("none"), **options)
    assert report.difference.value == pytest.approx(1, abs=1e-6)
    assert len(model[0].transformers) == 2


def test_models_that_pick_by_name_agree_with_those_that_take_our_encoding(rng):
    log, ours = (
        read(rng, length=2),
        {"behavior_model": LogisticRegression(), "value_model": LinearRegression()},
    )
    theirs = {name: picking(model, ["age"], ["plan"]) for name, model in ours.items()}
    first, second = (
        evaluate(log, always("call"), gamma=1, sensitivity=[2], **x) for x in (ours, theirs)
    )
    np.testing.assert_allclose(first.to_frame(), second.to_frame(), rtol=1e-3)
    np.testing.assert_allclose(*(x.sensitivity.calibrate() for x in (first, second)), rtol=1e-2)


def test_a_value_model_may_name_a_continuous_action(rng):
    frame = pd.DataFrame(rng.normal(5, 2, size=(200, 3)), columns=["age", "z", "dose"])
    columns = {"state": "age", "action": ["z", "dose"]}
    log = orlbook.read_log(frame.assign(reward=frame.dose, behavior_prob=0.1), columns=columns)
    seen = []

    def spy(x):
        seen.append(x)
        return x

    picker = make_column_transformer((FunctionTransformer(spy), ["dose"]))
    target = GaussianPolicy(lambda s: s.new_tensor([4.0, 6.0]).expand(len(s), 2), 1e-6)
    model = make_pipeline(picker, LinearRegression())
    report = evaluate(log, target, value_model=model, estimators=["dm"])
    assert report.estimates["dm"].value == pytest.approx(6, abs=1e-3)
    np.testing.assert_allclose(seen[-1].dose, 6, atol=1e-3)


def test_a_column_that_the_state_lacks_is_named(rng):
    model = picking(LogisticRegression(), ["aeg"], ["plan"])
    with pytest.raises(InputError, match="'aeg'.*Did you mean 'age'"):
        evaluate(read(rng), always("call"), behavior_model=model)


def test_past_the_limit_the_weights_answer_alone_or_the_log_is_refused(rng, monkeypatch):
    monkeypatch.setattr("orlbook.fitting.choices._MOST_ENTRIES", 1000)
    frame = pd.DataFrame({"state_0": rng.normal(size=600), "action": rng.integers(3, size=600)})
    frame["reward"] = rng.normal(frame.action)
    for steps in None, 5:
        report = evaluate(frame.assign(behavior_prob=1 / 3), always(1), steps=steps)
        assert (report.verdict, report.estimator) == ("reliable", "pdwis")
        assert report.value == pytest.approx(frame.reward[frame.action == 1].mean())
    with pytest.raises(InputError, match="3 actions in each of the 600 rows"):
        evaluate(frame, always(1))


@pytest.mark.parametrize("steps", [None, 20])
def test_rewards_up_to_the_limit_scale_the_value_and_larger_ones_are_refused(steps, rng):
    log = replace(read(rng, length=2, n=200), table=None)
    log = replace(log, behavior_prob=log.reward.new_full((200,), 0.5))

    def value(factor):
        scaled = replace(log, reward=factor * log.reward)
        return evaluate(scaled, always("call"), gamma=1, steps=steps).estimates["dr"].value / factor

    assert value(2.0**95) == pytest.approx(value(1), rel=1e-4)
    with pytest.raises(InputError, match="Rescale the rewards"):
        value(1e160)
