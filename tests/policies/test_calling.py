"""There is one way to call a policy: columns by name, rows by index, and all rows at once."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import stats

import orlbook
from orlbook import InputError, read_log
from orlbook.evaluation.candidates import read_candidate
from orlbook.policies import GaussianPolicy, align, read_policy


def trial(n=5000):
    """Sorted by spend, so that no part of it has the quantiles of the whole."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": np.sort(rng.lognormal(size=n)), "age": rng.normal(size=n)})
    frame["action"] = rng.choice(["mail", "none"], n)
    return frame.assign(reward=1.0 * (frame.action == "mail") * frame.spend, behavior_prob=0.5)


def log_of(frame, **columns):
    return read_log(frame, columns={"state": ["spend", "age"]} | columns)


def taken(candidate):
    return candidate.log.action_labels[candidate.target.mode(candidate.log.state)]


def top_fifth(x):
    return np.where(x.spend > x.spend.quantile(0.8), "mail", "none")


def test_a_function_is_called_once_on_all_rows_and_not_again_for_a_subgroup():
    frame, sizes = trial(), []
    log = log_of(frame)
    candidate = read_candidate(log, lambda x: (sizes.append(len(x)), top_fifth(x))[1])
    parts = [candidate.target.mode(x) for x in (*log.state.split(4096), log.next_state)]
    assert (candidate.log.action_labels[torch.cat(parts[:2])] == top_fifth(frame)).all()
    assert set(taken(candidate.on(log.select(slice(4500, None))))) == {"mail"}
    assert sizes == [5000]


def test_a_quantile_is_valued_as_the_number_that_it_is():
    frame = trial()
    cut = frame.spend.quantile(0.8)
    rules = top_fifth, lambda x: np.where(x.spend > cut, "mail", "none")
    first, second = (orlbook.evaluate(log_of(frame), x, estimators=["is", "dm"]) for x in rules)
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


def test_new_states_are_judged_by_the_logs_quantile_or_refused():
    frame = trial(1000)
    log, policy = align(log_of(frame), top_fifth)
    cut = frame.spend.quantile(0.8)
    new = torch.tensor([[cut * 1.2, 0], [cut * 1.1, 0], [cut * 0.9, 0]], dtype=torch.float64)
    assert log.action_labels[policy.mode(new)].tolist() == ["mail", "mail", "none"]
    with pytest.raises(InputError, match="depends on its batch"):
        policy.mode(log.state + 100)
    plain = align(log, lambda x: np.where(x.spend > cut, "mail", "none"))[1]
    assert set(log.action_labels[plain.mode(log.state + 100)]) == {"mail"}


@pytest.mark.parametrize(("end", "calls"), [("terminated", 1), ("truncated", 2)])
def test_only_next_states_that_go_on_cost_a_second_call(end, calls):
    frame, sizes = trial(400).assign(episode=np.arange(400), next_age=0.5, **{end: True}), []
    frame["next_spend"] = frame.spend + 1
    log = log_of(frame, next_state=["next_spend", "next_age"])
    policy = align(log, lambda x: (sizes.append(1), np.where(x.spend > 2, "mail", "none"))[1])[1]
    chosen = torch.cat([policy.mode(x) for x in log.next_state.split(50)])
    assert len(sizes) == calls
    assert calls == 1 or ((chosen == 0).numpy() == (frame.next_spend > 2)).all()


def test_a_function_that_treats_equal_states_differently_is_refused(rng):
    log = log_of(trial(100).assign(spend=1.0, age=np.arange(100) % 2))
    with pytest.raises(InputError, match="same state"):
        align(log, lambda x: rng.choice(["mail", "none"], len(x)))


def test_what_a_function_returns_is_matched_by_index():
    frame = trial(60).assign(episode=np.arange(60) % 20, t=np.arange(60) // 20)
    frame["wish"] = np.where(frame.age > 0, "mail", "none")
    for table in frame, frame.set_axis([f"r{i}" for i in range(60)]), frame.set_axis([0] * 60):
        log = log_of(table)
        for rule in (
            lambda x: x.age.sort_values().gt(0).map({True: "mail", False: "none"}),
            lambda x: pd.DataFrame({"mail": x[:, 1] > 0, "none": x["age"].to_numpy() <= 0}) * 1.0,
            lambda x, table=table: table.wish,
        ):
            assert (
                (taken(read_candidate(log, rule)) == "mail") == (log.state[:, 1] > 0).numpy()
            ).all()
    shuffled = log_of(frame.sample(frac=1, random_state=0))
    with pytest.raises(InputError, match="by index.*by position"):
        align(shuffled, lambda x: frame.wish.mask(x.age.to_numpy() > 9))
    assert (taken(read_candidate(shuffled, lambda x: frame.wish.loc[x.index])) == "mail").sum() == (
        frame.age > 0
    ).sum()


class Threshold:
    """Stands in for a library's classifier. It reads its first column, as they do, by position."""

    classes_ = np.array(["mail", "none"])

    def __init__(self, **attributes):
        vars(self).update(attributes, calls=0)

    def predict(self, x):
        self.calls += 1
        return np.where(np.asarray(x)[:, :1] > 1, "mail", "none")


@pytest.mark.parametrize(
    ("attributes", "column"),
    [
        ({"feature_names_in_": np.array(["age", "spend"])}, "age"),
        ({"feature_names_": ["age", "spend"], "n_features_in_": 2}, "age"),
        ({"feature_name": lambda: ["age"]}, "age"),
        ({"feature_names_": ["0", "1"]}, "spend"),
        ({"feature_names_in_": np.array(["Column_0", "Column_1"])}, "spend"),
        ({}, "spend"),
    ],
)
def test_a_model_gets_its_columns_by_name_if_it_has_real_names(attributes, column):
    frame, model = trial(200), Threshold(**attributes)
    target = read_candidate(log_of(frame), model)
    assert ((taken(target) == "mail") == (frame[column] > 1)).all()
    assert model.calls == 1 and target.is_model and target.deployment == "deterministic"


def test_a_model_of_other_columns_is_refused():
    for names in ["age", "income"], ["Column_0"]:
        with pytest.raises(InputError, match="income|takes 1 columns"):
            align(log_of(trial(20)), Threshold(feature_names_=names))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_any_frame_is_matched_by_name(convert, quick):
    frame = trial(200)
    policy = quick("cql", log_of(frame), learning_rate=0.05)
    options = {"sample": True, "seed": 0}
    assert (
        policy.act(convert(frame[["age", "spend"]]), **options) == policy.act(frame, **options)
    ).all()
    table = convert(pd.DataFrame({"prob": 1.0, "action": ["a", "b"], "state": ["x", "y"]}))
    assert read_policy(table).act(convert(pd.DataFrame({"state": ["y"]}))).tolist() == ["b"]


def test_a_gaussian_mean_may_name_its_columns(rng):
    frame = trial(50).assign(action=rng.normal(size=50), plan=rng.choice(["a", "b"], 50))
    policy = GaussianPolicy(lambda x: 2 * x["age"] + (x.plan == "a"), 0.5)
    mean = 2 * frame.age + (frame.plan == "a")
    log, target = align(log_of(frame, state=["plan", "age"]), policy)
    expected = stats.norm(mean, 0.5).logpdf(frame.action)
    np.testing.assert_allclose(target.log_prob(log.state, log.action), expected)
    np.testing.assert_allclose(policy.act(frame)[:, 0], mean)
    with pytest.raises(InputError, match="NaN"):
        GaussianPolicy(lambda x: x[:, 0], 0.5).act(frame[["plan"]])
    log, target = align(log_of(frame), GaussianPolicy(lambda x: x[:, 1].tanh(), 0.5))
    np.testing.assert_allclose(target.mode(log.state)[:, 0], np.tanh(frame.age))


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_a_function_may_sort_its_table_in_place():
    def rule(x):
        x.sort_values("age", inplace=True)
        return (x.age > 0).map({True: "mail", False: "none"})

    frame = trial(50).assign(plan=["a", "b"] * 25)
    target = read_candidate(log_of(frame, state=["plan", "age"]), rule)
    assert ((taken(target) == "mail") == (frame.age > 0)).all()


def test_one_image_of_integers_is_one_state(quick, rng, monkeypatch):
    images = rng.integers(256, size=(30, 4, 4, 3), dtype=np.uint8)
    frame = pd.DataFrame(images.reshape(30, -1) / 1).add_prefix("state_")
    policy = quick("bc", read_log(frame.assign(action_0=rng.random(30), reward=0)), steps=2)
    expected = policy.act(frame)
    monkeypatch.setattr(orlbook.logs.space.Space, "from_frame", None)
    np.testing.assert_array_equal(policy.act(images), expected)
    np.testing.assert_allclose(policy.act(images[3]), expected[3], rtol=1e-5)


def test_a_misspelt_label_in_a_table_is_named():
    log = read_log(
        pd.DataFrame({"state": ["gold", "basic"], "action": ["mail", "none"], "reward": 0})
    )
    table = pd.DataFrame({"state": ["gold", "basic"], "action": ["mial", "none"], "prob": 1})
    assert any("'mial'" in x and "Did you mean 'mail'" in x for x in align(log, table)[0].notes)
    assert align(log, table.replace("mial", "mail"))[0].notes == tuple(log.notes)
    with pytest.raises(InputError, match="'basic'.*'basci'"):
        align(log, table.replace("basic", "basci"))


@pytest.mark.parametrize("policy", [orlbook.always(1), lambda x: np.ones(len(x), int)])
def test_a_deterministic_policy_needs_no_table_of_rows_by_actions(policy, rng):
    frame = pd.DataFrame({"state_0": rng.normal(size=60_000), "action": np.arange(60_000) % 10_000})
    log, target = align(read_log(frame.assign(reward=0)), policy)
    with torch.profiler.profile(profile_memory=True) as used:
        chosen = target.log_prob(log.state, log.action).exp()
    assert (chosen.numpy() == (frame.action == 1)).all()
    assert max(event.cpu_memory_usage for event in used.events()) < 100 * len(frame)
