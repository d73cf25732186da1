"""`by=` finds each episode's subgroup, however the rows were ordered or indexed."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from orlbook import InputError, always, evaluate, read_log

RIGHT = {"hi": 10, "lo": 0}


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"seg": np.repeat(["lo", "hi"], 40), "action": rng.integers(2, size=80)})
    return frame.assign(reward=10.0 * (frame.seg == "hi"), behavior_prob=0.5)


def values(log, by, **options):
    return evaluate(log, always(1), by=by, estimators=["wis"], **options).subgroups.value.to_dict()


def test_a_series_is_matched_by_index_and_anything_else_by_order(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    in_order = shuffled.seg.to_numpy(str)
    given = frame.seg, frame[["seg"]], shuffled.seg, in_order, list(in_order), "seg"
    for by in *given, pl.Series(in_order), pl.DataFrame({"seg": in_order}), pa.array(in_order):
        assert values(shuffled, by) == pytest.approx(RIGHT)


def test_rows_that_were_filtered_dropped_or_stacked_are_still_matched(frame):
    assert values(frame[10:], frame.seg) == pytest.approx(RIGHT)
    blanks = frame.assign(reward=frame.reward.where(frame.index % 9 > 0))
    holed = read_log(blanks, drop_missing=True)
    assert values(holed, frame.seg.to_numpy()) == pytest.approx(RIGHT)
    stacked = pd.concat([frame, frame[::-1].set_axis(frame.index)])
    assert values(stacked, stacked.seg) == pytest.approx(RIGHT)


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("index_name", [None, "row"])
def test_episodes_are_found_by_their_names_or_by_their_rows(kind, index_name, frame, rng):
    frame = frame.assign(id=rng.permutation(80).astype(kind)).rename_axis(index_name)
    log = read_log(frame, columns={"episode": "id"})
    for by in frame.groupby("id").seg.first(), frame.seg, frame.seg.to_numpy(), "seg":
        assert values(log, by) == pytest.approx(RIGHT)


def test_a_column_is_read_at_each_episodes_start(frame):
    later = frame.assign(t=1, seg="gone", reward=0.0, action=1, behavior_prob=1.0)
    steps = pd.concat([later, frame.assign(t=0)]).rename_axis("episode").reset_index()
    assert (
        values(steps, "seg", gamma=1) == values(steps, steps.seg, gamma=1) == pytest.approx(RIGHT)
    )


def test_dates_are_cut_in_quarters(frame):
    found = values(frame, pd.Series(pd.date_range("2024-01-01", periods=80)))
    assert next(iter(found)) == "2024-01-01 to 2024-01-20"
    assert list(found.values()) == pytest.approx([0, 0, 10, 10])


def test_values_that_match_no_rows_are_refused(frame):
    for by in frame.seg[5:], frame.seg.set_axis(frame.index + 1), ["a"] * 7, frame, 3:
        with pytest.raises(InputError, match="a value for each row"):
            values(frame, by)


def test_a_subgroup_that_the_action_caused_is_not_trusted(rng):
    frame = pd.DataFrame({"action": rng.integers(2, size=2000), "behavior_prob": 0.5})
    frame["reward"] = rng.normal(size=2000)
    frame = frame.assign(opened=frame.reward + frame.action > 0.5, old=rng.random(2000) < 0.5)
    for by, trusted in ("opened", False), ("old", True):
        table = evaluate(frame, always(1), by=by, estimators=["wis"]).subgroups
        assert (table.verdict == "reliable").tolist() == [trusted] * 2


def test_a_rule_with_a_quantile_is_one_policy_in_every_subgroup(frame):
    """Its median divides `lo` from `hi`. Asked again in each, it would divide them in half."""
    frame = frame.assign(x=np.arange(80.0), reward=1.0 * frame.action)
    calls = []

    def upper_half(states):
        calls.append(len(states))
        return 1 * (states["x"] > states["x"].median())

    def lower_half(states):
        return 1 - upper_half(states)

    log = read_log(frame, columns={"state": "x"})
    table = evaluate(log, upper_half, baseline=lower_half, by="seg", estimators=["wis"]).subgroups
    assert table.difference.to_dict() == pytest.approx({"hi": 1, "lo": -1}) and calls == [80, 80]
