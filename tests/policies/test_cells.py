"""A policy and the table that it came from agree on every cell, however that was written."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from written_cells import COLUMNS, each_column

import orlbook
from orlbook import read_log
from orlbook.policies import align


def table_of(case, n=90):
    """The action `a` pays where `x` holds its first cell, and `b` pays elsewhere."""
    rows = np.arange(n)
    x = pd.Series(COLUMNS[case][0]).iloc[rows % 3].reset_index(drop=True)
    action, best = np.where(rows % 2, "a", "b"), np.where(rows % 3, "b", "a")
    others = {"age": rows // 6 + 0.5, "plan": np.where(rows < n / 2, "old", "new")}
    return pd.DataFrame(
        {"x": x, **others, "action": action, "reward": 1.0 * (action == best)}
    ), best


def log_of(source, case, state):
    kind = COLUMNS[case][1]
    return read_log(source, columns={"state": state}, kinds={"x": kind} if kind else None)


def tree(log):
    return orlbook.train("tree", log, prune=0, progress=False)


@pytest.fixture
def csv(tmp_path):
    def write(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return write


def run(path, frame):
    """As the manual feeds an exported file."""
    session, feed = pytest.importorskip("onnxruntime").InferenceSession(path), {}
    for x in session.get_inputs():
        text = frame[x.name].astype("string").fillna("").to_numpy(object)
        feed[x.name] = text if x.type == "tensor(string)" else frame[x.name].to_numpy(float)
    return session.run(None, feed)[0].tolist()


@each_column
@pytest.mark.parametrize("state", [["x"], ["x", "age"]], ids=["lone", "vector"])
def test_a_policy_acts_on_its_training_table_however_that_is_loaded(case, state, csv, tmp_path):
    frame, best = table_of(case)
    for source in frame, csv(frame):
        tree(log_of(source, case, state)).save(tmp_path)
        policy = orlbook.load_policy(tmp_path)
        with warnings.catch_warnings(action="error"):
            for loaded in frame, pd.read_csv(csv(frame)), pd.read_csv(csv(frame), dtype=str):
                assert policy.act(loaded).tolist() == best.tolist()
                assert policy.act(loaded.iloc[0]) == "a"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    ["zip codes with a gap", "digits with a gap", "flags with a mark", "times"],
)
def test_an_exported_file_acts_on_its_training_table(case, csv, tmp_path):
    pytest.importorskip("onnxscript")
    frame, best = table_of(case)
    tree(log_of(csv(frame), case, ["x", "age"])).export(tmp_path / "policy.onnx")
    for loaded in frame, pd.read_csv(csv(frame)):
        for rows in slice(None), slice(1), slice(0):
            assert run(tmp_path / "policy.onnx", loaded[rows]) == best[rows].tolist()


@pytest.mark.slow
def test_a_policy_keeps_the_decimal_mark_of_its_table(tmp_path):
    frame, best = table_of("digits")
    frame["x"] = frame.x.map({"1": "1.200", "2": "2,5", "3": "1.000,5"})
    frame.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    tree(read_log(tmp_path / "log.csv", columns={"state": ["x", "age"]})).save(tmp_path)
    policy = orlbook.load_policy(tmp_path)
    assert policy.act(pd.read_csv(tmp_path / "log.csv", sep=";")).tolist() == best.tolist()
    pytest.importorskip("onnxscript")
    policy.export(tmp_path / "policy.onnx")
    numbers = frame.assign(x=np.tile([1200, 2.5, 1000.5], 30))
    assert run(tmp_path / "policy.onnx", numbers) == best.tolist()


def test_numbers_among_text_find_their_labels():
    frame, best = table_of("zip codes")
    policy = tree(log_of(frame.replace({"90210": "K1A"}), "zip codes", ["x", "age"]))
    mixed = frame.x.map({"01234": 1234, "00501": "00501", "90210": "K1A"})
    assert policy.act(frame.assign(x=mixed)).tolist() == best.tolist()


def seen_in(log):
    """The column `x`, as a function gets it for the log's own rows."""
    seen = []

    def rule(states):
        seen.append(states.x)
        return ["a"] * len(states)

    align(log, rule)
    (column,) = seen
    return column


@pytest.mark.parametrize(
    ("case", "state"),
    [("zip codes", ["x"]), ("yes and no", ["x", "age"]), ("zip codes", ["x", "plan"])],
)
def test_a_function_sees_the_cells_of_the_table(case, state, csv, tmp_path):
    frame = table_of(case)[0]
    for source, expected in (frame, frame), (csv(frame), pd.read_csv(csv(frame))):
        log = log_of(source, case, state)
        log.save(tmp_path / "log.npz")
        for one in log, read_log(tmp_path / "log.npz"):
            pd.testing.assert_series_equal(seen_in(one), expected.x)


@pytest.mark.parametrize("case", ["yes and no", "digits", "digits with a gap", "objects", "coded"])
@pytest.mark.parametrize("state", [["x", "age"], ["plan", "x"]], ids=" ".join)
def test_a_rule_and_a_pipeline_of_the_table_are_valued_as_they_act(case, state):
    frame, best = table_of(case)
    frame = frame.assign(behavior_prob=0.5, allowed_a=True)
    coder = make_column_transformer((OneHotEncoder(), ["x"]))
    pipeline = make_pipeline(coder, DecisionTreeClassifier()).fit(frame[state], best)
    for policy in pipeline, lambda states: np.where(states.x == frame.x[0], "a", "b"):
        report = orlbook.evaluate(log_of(frame, case, state), policy, gamma=1, estimators=["wis"])
        assert report.value == pytest.approx(1)


def test_a_regressor_gets_the_cells_of_the_table():
    frame = table_of("yes and no")[0].assign(action=lambda t: 0.5 + (t.x == "yes"))
    coder = make_column_transformer((OneHotEncoder(), ["x"]))
    pipeline = make_pipeline(coder, LinearRegression()).fit(frame[["x", "age"]], frame.action)
    log, policy = align(log_of(frame, "yes and no", ["x", "age"]), pipeline)
    np.testing.assert_allclose(policy.mode(log.state)[:, 0], frame.action)


def test_by_position_a_function_gets_numbers():
    def rule(states):
        assert isinstance(states, np.ndarray) and states[:, 0].dtype == float
        assert states[["x", "age"]].x.isin(["yes", "no"]).all()
        return np.where(states[:, 0] == 1, "a", "b")

    log = log_of(table_of("yes and no")[0].assign(behavior_prob=0.5), "yes and no", ["x", "age"])
    assert orlbook.evaluate(log, rule, gamma=1, estimators=["wis"]).value == pytest.approx(1)


@pytest.mark.parametrize("case", ["yes and no", "digits", "zip codes", "dates"])
@pytest.mark.parametrize("name", ["state", "state_0"])
def test_a_pipeline_gets_the_cells_of_a_state_under_our_own_name(case, name):
    frame, best = table_of(case)
    frame = frame.rename(columns={"x": name}).assign(behavior_prob=0.5)
    pipeline = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(frame[[name]], best)
    assert orlbook.evaluate(frame, pipeline, gamma=1, estimators=["wis"]).value == pytest.approx(1)
