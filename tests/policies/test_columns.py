"""Whatever was fitted remembers its columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.tree import DecisionTreeClassifier

import orlbook
from orlbook import InputError, model_based
from orlbook.policies import align
from orlbook.shift import Detector


@pytest.fixture
def doses():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        rng.uniform(size=(400, 4)) * [80, 2, 1, 10], columns=["age", "dose", "a", "b"]
    )
    return frame.assign(episode=np.arange(400) // 4, reward=frame.a - frame.dose)


def numbers(frame, state=("age", "dose"), action=("a", "b")):
    return orlbook.read_log(frame, columns={"state": list(state), "action": list(action)})


def test_act_matches_columns_by_name_and_names_a_missing_one(doses, quick):
    policy = quick("td3bc", numbers(doses))
    expected = policy.act(doses[["age", "dose"]].to_numpy())
    assert not np.allclose(policy.act(doses[["dose", "age"]].to_numpy()), expected)
    for frame in (
        doses[["dose", "age"]],
        doses,
        doses.convert_dtypes(),
        doses.rename(columns=str.upper),
    ):
        np.testing.assert_array_equal(policy.act(frame), expected)
    with pytest.raises(InputError, match="needs the column 'dose'.*Did you mean 'doses'"):
        policy.act(doses.rename(columns={"dose": "doses"}))
    with pytest.raises(InputError, match="'age', and was given 'old'"):
        policy.act(doses.assign(age="old"))
    with pytest.raises(InputError, match="needs the column 'dose'"):
        orlbook.evaluate(numbers(doses.assign(c=1.5), ["age", "c"]), policy, gamma=1)


def test_continuous_actions_are_matched_by_name_too(doses, quick):
    policy, densities = quick("bc", numbers(doses)), []
    for log in numbers(doses), numbers(doses, ["dose", "age"], ["b", "a"]):
        aligned, view = align(log, policy)
        densities.append(view.log_prob(aligned.state, aligned.action))
    assert densities[0].isfinite().all() and torch.equal(*densities)
    np.testing.assert_array_equal(view.mode(aligned.state).flip(1), policy.act(doses))


def test_a_single_state_needs_no_batch_axis(customers, read, quick, doses):
    frame = customers().dropna()
    policy = quick("bc", read(frame, masked=False))
    row, expected = frame.iloc[0], policy.act(frame)[0]
    listed = row[["age", "plan", "nps", "urban"]].tolist()
    for state in row, row.to_dict(), listed, np.array(listed, object):
        assert policy.act(state) == expected and isinstance(policy.act(state), str)
    assert policy.act([row.to_dict()] * 2).tolist() == [expected] * 2
    assert quick("bc", read(frame, "plan", masked=False)).act("gold") in set(frame.offer)
    assert quick("bc", numbers(doses)).act([40, 1]).shape == (2,)
    assert policy.act(frame[:0]).shape == (0,)


def test_new_labels_and_gaps_are_handled_and_counted(customers, read, quick):
    policy, frame = quick("cql", read(customers())), customers(seed=1)
    frame.loc[:6, "plan"], frame.loc[:2, "age"] = "platinum", np.nan
    with pytest.warns(UserWarning, match="In 7 of 240 rows, 'plan' has a label.*In 3 of 240"):
        actions = policy.act(frame.convert_dtypes())
    report = orlbook.evaluate(read(frame), policy, gamma=1, estimators=["is"])
    assert sum("In 7 of 240 rows, 'plan'" in note for note in report.notes) == 1
    followed = (actions == frame.offer).groupby(frame.customer).all()
    episodes = frame.groupby("customer").agg({"spend": "sum", "behavior_prob": "prod"})
    by_hand = (followed * episodes.spend / episodes.behavior_prob).mean()
    assert report.estimates["is"].value == pytest.approx(by_hand)


def test_an_action_of_several_columns(quick, tmp_path):
    rng, n = np.random.default_rng(0), 1200
    frame = pd.DataFrame({"x": rng.normal(size=n), "channel": rng.choice(["sms", "mail"], n)})
    frame = frame.assign(discount=rng.choice([0, 10], n), behavior_prob=0.25)
    frame["reward"] = 1.0 * ((frame.channel == "sms") == (frame.x > 0)) + (frame.discount == 10)
    logs = [
        orlbook.read_log(frame, columns={"state": "x", "action": names})
        for names in (["channel", "discount"], ["discount", "channel"])
    ]
    quick("cql", logs[0], steps=400).save(tmp_path)
    policy = orlbook.load_policy(tmp_path)
    assert policy.act(pd.DataFrame({"x": [-2, 2]})).tolist() == [["mail", 10], ["sms", 10]]
    assert policy.act({"x": 2}, allowed={10: False}).tolist() == ["sms", 0]

    def rule(x):
        return pd.DataFrame({"discount": 10, "channel": np.where(x["x"] > 0, "sms", "mail")})

    def value(log, candidate):
        return orlbook.evaluate(log, candidate, gamma=1, estimators=["wis"]).value

    assert value(logs[0], policy) == value(logs[1], policy) > 1.9
    assert value(logs[0], rule) == value(logs[1], rule) == pytest.approx(2)
    by_hand = frame.query("channel == 'sms' and discount == 0").reward.mean()
    for constant in "always:sms,0", orlbook.always(("sms", 0)):
        assert value(logs[0], constant) == pytest.approx(by_hand)


def test_few_combinations_of_labels_are_counted_exactly(customers, read):
    frame = customers(4000, length=1)
    report = orlbook.evaluate(read(frame, ["plan", "urban"]), orlbook.always("mail"), gamma=1)
    cells = frame.fillna({"plan": "gap"}).groupby(["plan", "urban", "has_phone"])
    means = cells.apply(lambda x: x.spend[x.offer == "mail"].mean() * len(x))
    assert report.estimates["dm"].value == pytest.approx(means.sum() / len(frame))


def test_a_model_and_a_detector_take_a_log_in_any_order(doses, rng):
    log, other = numbers(doses), numbers(doses, ["dose", "age"], ["b", "a"])
    model = model_based.fit_ensemble(log, rng, steps=5, hidden_sizes=(4,))
    errors = [model_based.one_step_errors(model, x) for x in (log, other)]
    pd.testing.assert_frame_equal(*errors)
    with pytest.raises(InputError, match="in that order"):
        model_based.ModelRun("mopo", other, model=model)
    for watch in "states", "dynamics":
        detector = Detector(log, rng, watch=watch)
        assert torch.equal(detector.scores(log), detector.scores(other))


def test_a_detector_notices_a_new_label_and_a_model_refuses_labels(customers, read, rng):
    frame = customers(2000)
    detector = Detector(read(frame), rng)
    assert detector.alarms(read(customers(400, seed=1))).double().mean() < 0.12
    assert detector.alarms(read(customers(400, seed=1).assign(plan="new"))).double().mean() > 0.9
    with pytest.raises(InputError, match="labeled"):
        model_based.fit_ensemble(read(frame), rng)


def test_always(customers, read, doses):
    frame = customers(length=1)
    stateless = orlbook.read_log(
        frame[["offer", "spend"]], columns={"action": "offer", "reward": "spend"}
    )
    report = orlbook.evaluate(stateless, orlbook.always("mail"), gamma=1)
    assert report.estimates["dm"].value == pytest.approx(frame.spend[frame.offer == "mail"].mean())
    called = orlbook.always("call", otherwise="none").act(frame, allowed={"call": frame.has_phone})
    assert called.tolist() == np.where(frame.has_phone, "call", "none").tolist()
    with pytest.raises(InputError, match="never has the action 'mial'. Did you mean 'mail'"):
        orlbook.evaluate(stateless, "always:mial", gamma=1)
    log, constant = align(numbers(doses), "always:0.5,3")
    assert constant.mode(log.state[:2]).tolist() == [[0.5, 3]] * 2


@pytest.mark.parametrize(
    ("output", "message"),
    [("phone", "returned 'phone'.*never has that action"), (0.3, "column of probabilities")],
)
def test_a_function_that_returns_no_logged_action_is_told_so(output, message, customers, read):
    with pytest.raises(InputError, match=message):
        orlbook.evaluate(read(customers()), lambda x: [output] * len(x), gamma=1)


def test_sizes_beyond_memory_are_refused_before_it_is_spent(doses, quick):
    for settings in (
        {"hidden_sizes": [100_000]},
        {"hidden_sizes": [30_000] * 2},
        {"batch_size": 10**9},
    ):
        with pytest.raises(InputError, match="Lower hidden_sizes"):
            quick("sac", numbers(doses), **settings)
    with pytest.raises(InputError, match="n_seeds"):
        orlbook.learners.Run("sac", numbers(doses), n_seeds=100_000)
    ids = pd.DataFrame({"action": np.arange(120_000), "reward": 1.0})
    for frame in ids, ids.assign(state=0), ids.assign(state_0=0.5):
        with pytest.raises(InputError, match="an id"):
            orlbook.evaluate(frame, orlbook.always(3), gamma=1)
        with pytest.raises(InputError, match="an id"):
            quick("bc", frame)


@pytest.fixture
def campaigns(rng):
    frame = pd.DataFrame({"x": rng.choice([-1.5, 1.5], 400), "allowed_sms": True})
    frame["channel"], frame["discount"] = rng.choice(["mail", "sms"], 400), rng.choice([0, 10], 400)
    wanted = pd.DataFrame({"channel": np.where(frame.x > 0, "sms", "mail"), "discount": "10"})
    wanted.loc[frame.x < 0, "discount"] = "0"
    frame["reward"] = (frame[list(wanted)].astype(str) == wanted).sum(axis=1)
    return frame.assign(behavior_prob=0.25), wanted


def test_a_classifier_has_an_output_for_each_action_column(campaigns):
    frame, wanted = campaigns
    columns = {"state": "x", "action": list(wanted)}
    log = orlbook.read_log(frame, columns=columns)
    soft = MultiOutputClassifier(LogisticRegression(C=0.01)).fit(frame[["x"]], wanted)
    for model in DecisionTreeClassifier().fit(frame[["x"]], wanted), soft:
        assert orlbook.evaluate(log, model, gamma=1, estimators=["wis"]).value == pytest.approx(2)
    first, second = soft.predict_proba(frame[["x"]])
    weights = np.where(frame.channel == "sms", *first.T[::-1])
    weights *= np.where(frame.discount == 10, *second.T[::-1])
    report = orlbook.evaluate(log, soft, gamma=1, estimators=["wis"], stochastic=True)
    assert report.value == pytest.approx(np.average(frame.reward, weights=weights))

    masked = orlbook.read_log(frame.assign(allowed_sms=frame.channel == "sms"), columns=columns)
    masked, policy = align(masked, soft)
    taken = masked.action_labels[policy.mode(masked.state)]
    assert (taken[:, 0] == np.where((frame.x > 0) & (frame.channel == "sms"), "sms", "mail")).all()
    assert (taken[:, 1].astype(str) == wanted.discount).all()

    for outputs, message in (["discount", "channel"], "in that order"), ("channel", "predicts 1"):
        with pytest.raises(InputError, match=message):
            align(log, DecisionTreeClassifier().fit(frame[["x"]], wanted[outputs]))


def test_a_multilabel_classifier_chooses_several_flags(campaigns):
    frame, wanted = campaigns
    frame = frame.assign(sms=frame.channel == "sms", cut=frame.discount == 10)
    log = orlbook.read_log(frame, columns={"state": "x", "action": ["sms", "cut"]})
    model = OneVsRestClassifier(LogisticRegression(C=1e4))
    model.fit(frame[["x"]], (wanted == ["sms", "10"]).astype(int))
    for stochastic in False, True:
        report = orlbook.evaluate(log, model, gamma=1, estimators=["wis"], stochastic=stochastic)
        assert report.value == pytest.approx(2, abs=0.01)
