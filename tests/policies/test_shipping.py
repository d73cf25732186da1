"""A trained policy holds only the columns and labels that it reads."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import orlbook
from orlbook import InputError, read_log

STATE = ["email", "age", "salary", "town"]


def people(n=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(20, 80, n), "salary": rng.normal(size=n)})
    frame["email"] = [f"u{i}@example.org" for i in range(n)]
    frame["town"], frame["action"] = rng.choice(["Oslo", "Lima"], n), rng.choice(["a", "b"], n)
    reward = ((frame.action == "b") == (frame.age > 50)) + rng.normal(0, 0.1, n)
    return frame.assign(reward=reward, behavior_prob=0.5)


def tree(frame, state=STATE, **options):
    log = read_log(frame, columns={"state": state})
    return orlbook.train("tree", log, value_model=DummyRegressor(), **{"depth": 1} | options)


def holds(folder, word):
    contents = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    return any(word.encode(code) in x for x in contents for code in ("utf-8", "utf-32-le"))


def test_a_tree_about_age_saves_and_needs_only_age(tmp_path):
    frame = people()
    tree(frame, out=tmp_path)
    assert holds(tmp_path, "age")
    assert not any(holds(tmp_path, word) for word in ("example.org", "salary", "town", "Oslo"))
    policy, best = orlbook.load_policy(tmp_path), np.where(frame.age > 50, "b", "a")
    for states in frame, frame[["age"]], frame[STATE].to_numpy():
        assert (policy.act(states) == best).all()
    assert policy.act(["x", 70, 0, "Rome"]) == policy.act({"age": 70}) == "b"
    with pytest.raises(InputError, match="'age'"):
        policy.act(frame[["salary"]])


def test_nothing_saved_depends_on_a_column_that_is_not_read(tmp_path):
    frame = people()
    tree(frame).save(tmp_path / "a")
    tree(frame.assign(salary=frame.salary * 3 + 1)).save(tmp_path / "b")
    with np.load(tmp_path / "a/policy.npz") as a, np.load(tmp_path / "b/policy.npz") as b:
        np.testing.assert_equal(dict(a), dict(b))


def test_a_tree_still_knows_its_training_rows_in_a_log_of_fewer_columns():
    policy = tree(people())
    seen, fresh = (read_log(people(seed=x)[:200], columns={"state": "age"}) for x in (0, 1))
    assert policy.share_seen(seen) == 1 and policy.share_seen(fresh) == 0


def test_without_names_a_tree_takes_all_columns_by_position():
    frame = people().rename(columns={"salary": "state_0", "age": "state_1"})
    frame = frame.drop(columns=["email", "town"])
    policy, best = tree(frame, ["state_0", "state_1"]), np.where(frame.state_1 > 50, "b", "a")
    for states in frame, frame[["state_0", "state_1"]].to_numpy():
        assert (policy.act(states) == best).all()
    report = orlbook.evaluate(frame, policy, estimators=["wis"])
    assert report.estimates["wis"].value == pytest.approx(1, abs=0.03)


def test_a_tree_without_questions_reads_nothing():
    policy = tree(frame := people(), depth=0)
    assert policy.state_space is None and policy.act(frame[[]]).shape == (400,)
    assert policy.act(frame[STATE].iloc[0]) == policy.act(["x", 70, 0, "Rome"]) in ("a", "b")


@pytest.mark.parametrize(
    ("algorithm", "state"), [("bc", STATE), ("bc", "email"), ("spibb", ["town", "email"])]
)
def test_no_learner_keeps_ids_or_the_labels_of_rows_that_were_held_out(algorithm, state, tmp_path):
    frame = people().assign(town=lambda x: x.town.mask(x.index > 350, "Hidden"))
    log = read_log(frame, columns={"state": state}).select(slice(300))
    orlbook.train(algorithm, log, steps=2, out=tmp_path, progress=False)
    assert not holds(tmp_path, "example.org") and not holds(tmp_path, "Hidden")
    assert orlbook.load_policy(tmp_path).act(frame[:300].drop(columns="email")).shape == (300,)


def test_a_label_of_each_episode_is_an_id_too():
    frame = people().assign(episode=np.arange(400) // 2)
    frame["email"] = frame.episode.map("u{}@example.org".format)
    log = read_log(frame, columns={"state": STATE})
    policy = orlbook.train("bc", log, steps=1, progress=False)
    assert policy.state_space.names == ["age", "salary", "town"]


def test_a_constant_added_to_every_reward_changes_no_tree():
    frame = people()
    assert tree(frame.assign(reward=frame.reward + 1e12)).rules() == tree(frame).rules()
    assert tree(frame).rules().startswith("if age")


def test_a_newline_in_a_header_stays_on_its_line():
    frame = people().rename(columns={"age": "age\n(years)"})
    lines = tree(frame, ["age\n(years)", "salary"]).rules().splitlines()
    assert len(lines) == 4 and lines[0].startswith(r"if 'age\n(years)' ")
