"""Ordinary slips in a call get a message that names the cause, and lose nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import orlbook
from orlbook import InputError, always, evaluate, read_log


@pytest.fixture
def table(rng):
    price, action = rng.uniform(20, 100, 300), rng.choice(["call", "mail"], 300)
    reward = rng.normal((action == "call") == (price > 60), 0.1)
    return pd.DataFrame({"price": price, "action": action, "reward": reward, "behavior_prob": 0.5})


@pytest.fixture
def log(table):
    return read_log(table, columns={"state": "price"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unconfounded": "False"}, "unconfounded must be True or False"),
        ({"gamma": "0.9"}, "gamma must be a number"),
        ({"behavior_model": Ridge(), "value_model": LogisticRegression()}, "predict_proba"),
        ({"baseline": "mail"}, r"always\('mail'\)"),
        ({"baseline": np.array(["mail"] * 300)}, "a function of the states"),
        ({"baseline": LogisticRegression().fit([[0], [1]], [0, 1])}, r"predicts \[0, 1\]"),
    ],
)
def test_a_wrong_argument_is_named(options, message, log):
    with pytest.raises(InputError, match=message):
        evaluate(log, always("call"), **options)


def test_an_error_in_a_policy_says_what_the_function_was_given(log):
    with pytest.raises(ValueError, match=r"np.where.*price \(float64\)"):
        evaluate(log, lambda x: "call" if x.price > 60 else "mail")


def test_no_result_is_written_over_a_log(table, log, tmp_path):
    table.to_csv(path := tmp_path / "log.csv", index=False)
    for write in evaluate(log, always("call"), estimators=["wis"]).save_html, always("call").export:
        with pytest.raises(InputError, match="must end in"):
            write(path)
    pd.testing.assert_frame_equal(pd.read_csv(path), table)


def test_a_repeated_header_is_named(table, tmp_path):
    (path := tmp_path / "log.csv").write_text(table.to_csv(index=False) * 2)
    with pytest.raises(InputError, match="row 302.*repeat the header"):
        read_log(path)


def test_act_refuses_a_misspelt_mask(table, log):
    policy = orlbook.train("tree", log, value_model=Ridge(), progress=False)
    assert set(policy.act(table.assign(allowed_call=False, allowed_amount=3))) == {"mail"}
    with pytest.raises(InputError, match="'allowed_calls'.*'allowed_call'"):
        policy.act(table.assign(allowed_calls=False))
