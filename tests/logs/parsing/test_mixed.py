"""States and actions of numbers, labels and flags, with gaps; masks; rows without an outcome."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st

from orlbook import InputError, read_log
from orlbook.cli import main
from orlbook.cli.options import show_notes
from orlbook.logs import Column, summarize
from orlbook.logs.masks import Mask

NAN = np.nan
OFFERS = pd.DataFrame(
    {
        "age": [30, None, 50.5, 41],
        "plan": ["pro", "NA", None, "basic"],
        "vip": ["yes", "no", None, "yes"],
        "offer": ["call", "none", "none", "Free gift"],
        "days": [7, 7, 14, 7],
        "spend": [1.0, 2, 3, 4],
        "has_phone": [1, 0, 1, 1],
    }
)
COLUMNS = {"state": ["age", "plan", "vip"], "action": "offer", "reward": "spend"}


def offers(changes=None, kinds=None, **columns):
    return read_log(OFFERS.assign(**changes or {}), columns=COLUMNS | columns, kinds=kinds)


def labels(name, *own):
    return Column(name, kind="label", labels=np.array(own, dtype=object))


def assert_same(one, other):
    for name in {field.name for field in fields(one)} - {"source", "notes", "table"}:
        a, b = getattr(one, name), getattr(other, name)
        if isinstance(a, torch.Tensor):
            torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True, msg=name)
        elif isinstance(a, np.ndarray):
            assert repr(a.tolist()) == repr(b.tolist()), name
        else:
            assert a == b, name


def test_a_state_mixes_numbers_labels_and_flags(stored):
    log = read_log(stored(**OFFERS), columns=COLUMNS)
    expected = [[30, 2, 1], [NAN, 0, 0], [50.5, NAN, NAN], [41, 1, 1]]
    np.testing.assert_equal(log.state.numpy(), expected)
    flag = Column("vip", labels=np.array(["no", "yes"]))
    assert log.state_columns == (Column("age"), labels("plan", "NA", "basic", "pro"), flag)
    assert log.action_space.names == ["offer"]
    assert log.notes == ()


@pytest.mark.parametrize("gap", ["NA", "NaN", "null", "#N/A", "-", "?", " "])
def test_a_gap_among_numbers_or_flags_has_many_spellings(gap):
    log = offers({"age": ["1", gap, "2", "3"], "vip": ["T", "F", gap, "T"]})
    np.testing.assert_equal(log.state[:, [0, 2]].T.numpy(), [[1, NAN, 2, 3], [1, 0, NAN, 1]])


def test_digits_are_labels_if_declared_or_categorical():
    declared = offers(kinds={"Days": "label"}, state=["age", "days"])
    assert declared.state_columns[1] == labels("days", 7, 14)
    assert declared.state[:, 1].tolist() == [0, 0, 1, 0]
    assert_same(offers({"days": OFFERS.days.astype("category")}, state=["age", "days"]), declared)
    assert_same(offers(kinds={"state_1": "label"}, state=["age", "days"]), declared)


def test_padded_digits_in_a_vector_are_numbers_unless_two_would_merge():
    hours = offers({"plan": ["08", "09", "10", "08"]})
    assert hours.state[:, 1].tolist() == [8, 9, 10, 8]
    assert 'kinds={"plan": "label"}' in hours.notes[0]
    codes = offers({"plan": ["08", "8", "10", "08"]})
    assert codes.state_columns[1] == labels("plan", "08", "8", "10")


def test_whole_numbers_may_be_declared_a_quantity():
    log = offers(kinds={"action": "number"}, state="days", action="days")
    assert log.action.tolist() == log.state.tolist() == [[7.0], [7], [14], [7]]
    assert log.action.dtype == torch.float64


def test_a_lone_state_with_a_gap():
    np.testing.assert_equal(offers(state="plan").state.numpy(), [[2], [0], [NAN], [1]])
    np.testing.assert_equal(offers(state="age").state.numpy(), [[30], [NAN], [50.5], [41]])
    days = {"days": [7, None, 14, 7]}
    with pytest.raises(InputError, match="column 'days', row 1: the value is missing.*kinds="):
        offers(days, state="days")
    for kind, expected in ("label", [0, NAN, 1, 0]), ("number", [7, NAN, 14, 7]):
        log = offers(days, {"days": kind}, state="days")
        np.testing.assert_equal(log.state[:, 0].numpy(), expected)
        assert log.state_columns[0].kind == kind


def test_usual_headers_leave_nothing_to_remember():
    frame = pd.DataFrame({"state_0": [0.5], "State 1": 1, "action": "a", "reward": 0})
    assert read_log(frame).state_columns is read_log(frame).action_columns is None
    swapped = read_log(frame, columns={"state": ["State 1", "state_0"]})
    assert swapped.state_space.names == ["State 1", "state_0"]


def test_next_states_share_the_coding_and_keep_their_gaps(read):
    log = read(
        "episode,state_0,state_1,next_state_0,next_state_1,action,reward\n"
        "1,1,b,,a,0,0\n1,2,c,,,0,0\n1,3,b,NA,NA,0,0\n2,4,b,END,END,0,0\n"
    )
    assert log.state_columns[1] == labels("state_1", "a", "b", "c")
    assert log.has_next.tolist() == [True, True, False, False]
    np.testing.assert_equal(log.next_state[:2].numpy(), [[NAN, 0], [3, 1]])


def test_a_blank_in_a_column_of_lists_is_a_next_state_not_given(saved):
    frame = pd.DataFrame({"state": [[1, 2], [3, None]], "next_state": [None, [5, 6]]})
    for suffix in "frame", "parquet", "jsonl":
        log = read_log(saved(frame.assign(action=0, reward=0), suffix))
        np.testing.assert_equal(log.state.numpy(), [[1, 2], [3, NAN]])
        assert (log.has_next.tolist(), log.state_columns) == ([False, True], None)


def test_several_columns_make_one_discrete_action(stored):
    log = read_log(stored(**OFFERS), columns=COLUMNS | {"action": ["offer", "days"]})
    assert log.action_labels.tolist() == [["Free gift", 7], ["call", 7], ["none", 7], ["none", 14]]
    assert log.action.tolist() == [1, 2, 3, 0]
    assert log.action_space.names == ["offer", "days"]
    flagged = offers({"vip": [True, False, True, True]}, action=["days", "vip"])
    assert repr(flagged.action_labels.tolist()) == "[[7, False], [7, True], [14, True]]"


def test_several_whole_numbers_are_continuous_until_declared():
    log = offers(action=["days", "has_phone"])
    assert log.action.tolist() == [[7, 1], [7, 0], [14, 1], [7, 1]]
    assert "kinds=" in log.notes[0]
    log = offers(kinds={"days": "label"}, action=["days", "has_phone"])
    assert (log.action_labels.tolist(), log.notes) == ([[7, 0], [7, 1], [14, 1]], ())


def test_kinds_apply_to_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", observations=[[5, 1], [9, 2]], actions=[3, 4], rewards=[0, 0])
    log = read_log(tmp_path / "a.npz", kinds={"state_0": "label", "actions": "number"})
    assert (log.state.tolist(), log.action.tolist()) == ([[0, 1], [1, 2]], [[3], [4]])
    assert log.action_columns is None


def test_masks_are_found_or_mapped():
    log = offers({"Allowed FREE_GIFT": ["no", "no", "yes", "yes"]}, allowed_call="has_phone")
    assert log.masks == (Mask("Free gift", "Allowed FREE_GIFT"), Mask("call", "has_phone"))
    assert log.allowed.T.tolist() == [[False, False, True, True], [True, False, True, True]]
    log = offers({"allowed_14": [0, 0, 1, 1]}, action="days", state=["age", "allowed_14"])
    assert log.masks == (Mask(14, "allowed_14"),)
    assert log.state[:, 1].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("header", ["allowed_14", "allowed_days_14", "allowed_action_1_14"])
def test_a_mask_names_one_of_several_action_columns(header):
    log = offers({header: [0, 1, 1, 1]}, action=["offer", "days"])
    assert log.masks == (Mask(14, header, column=1),)


def test_a_mask_of_an_action_never_logged_is_kept():
    log = offers({"allowed_cal": 0})
    assert log.masks == (Mask("cal", "allowed_cal"),)
    assert "never logged. Did you mean 'call'?" in log.notes[0]
    assert offers({"allowed_-7": 0}, action="days").masks == (Mask(-7, "allowed_-7"),)


@pytest.mark.parametrize(
    "changes",
    [
        {"allowed_amount": 9.5},
        {"allowed_to_drive": [True, None, False, True]},
        {"allowed_actions": [[1], [0, 1], [1], [1]]},
        {"allowed_1": 1, "offer": 0.5},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_column_that_cannot_be_a_mask_is_passed_over(changes):
    log = offers(changes)
    assert log.masks == ()
    assert "is not used as a mask" in log.notes[0]


@pytest.mark.parametrize("twin", ["Café", "café.", "cafe\u0301"])
def test_labels_that_look_alike_are_noted(twin):
    log = offers({"offer": ["café", twin, "tea", "tea"]})
    assert len(log.action_labels) == 3
    assert "read as two labels" in log.notes[0]


def test_a_word_after_the_last_row_leaves_flags_as_flags(read):
    log = read("episode,state,next_state,action,reward\n1,True,False,0,0\n1,False,END,0,0\n")
    assert (log.state.tolist(), log.state_labels) == ([1, 0], None)


def test_next_allowed_may_be_blank_where_nothing_follows(read):
    text = (
        "episode,t,state,next_state,action,reward,allowed_1,next_allowed_1\n"
        "1,1,1,,0,0,0,\n1,0,0,1,1,0,1,\n2,0,0,1,0,0,1,0\n"
    )
    log = read(text)
    assert log.allowed[:, 0].tolist() == [True, False, True]
    assert log.next_allowed[:, 0].tolist() == [False, True, False]
    with pytest.raises(InputError, match="'next_allowed_1', row 4: the value is missing"):
        read(text[:-2])


MISTAKES = [
    ({"kinds": {"pln": "label"}}, "no column 'pln' to give a kind. Did you mean 'plan'"),
    ({"kinds": {"plan": "lable"}}, "not a kind. Did you mean 'label'"),
    ({"kinds": {"plan": "number"}}, "column 'plan', row 0: 'pro' is not a finite number"),
    ({"changes": {"age": None}}, "the column 'age' has no value"),
    ({"changes": {"age": [1, np.inf, 2, 3]}}, "column 'age', row 1: inf is not a finite"),
    ({"changes": {"age": [{}, {}, {}, {}]}}, "column 'age': a cell holds several values"),
    ({"changes": {"days": 0.5}, "action": ["offer", "days"]}, "0.5 is a quantity, but 'offer'"),
    ({"action": ["offer", "plan"]}, "column 'plan', row 2: the value is missing"),
    ({"changes": {"days": ["7", "7", "NA", "7"]}, "action": ["offer", "days"]}, "row 2: 'NA'"),
    ({"allowed_none": "has_phone"}, "'has_phone', row 1: the action 'none' was taken"),
    ({"allowed_call": "days"}, "'days', row 0: 7 is neither true nor false"),
    ({"changes": {"allowed_call": [1, None, 1, 1]}}, "'allowed_call', row 1: the value is missing"),
    ({"allowed_call": "vip"}, "'vip', row 2: the value is missing"),
    ({"allowed_1": "has_phone", "action": ["days", "spend"]}, "the actions are continuous"),
    ({"changes": {"allowed_call": 1, "Allowed CALL": 1}}, "both say whether 'call' is allowed"),
    ({"changes": {"plan": "call", "allowed_call": 1}, "action": ["offer", "plan"]}, "ambiguous"),
]


@pytest.mark.parametrize(("options", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_mistake_gets_its_message(options, message):
    with pytest.raises(InputError, match=message):
        offers(**options)


def test_rows_without_a_reward_stop_the_read_or_leave_with_their_episodes(stored):
    columns = {"episode": [1, 1, 2, 3], "state": list("abcd"), "action": ["x", "y", "1", "2"]}
    table = stored(**columns, reward=["1", None, "3", "NA"])
    with pytest.raises(InputError, match="lack the reward: 2 of 4.*biases.*drop_missing=True"):
        read_log(table)
    log = read_log(table, drop_missing=True)
    assert (log.reward.tolist(), log.episode_labels.tolist()) == ([3], [2])
    assert (log.state_labels.tolist(), log.action.tolist()) == (["c"], [1])
    assert "2 of 4" in log.notes[0]
    assert "those with an outcome" in log.notes[0]


def test_heartsteps_reads_with_its_mask(outside_data):
    columns = {"episode": ["user", "day"], "t": "slot", "state": ["steps_before", "available"]}
    columns |= {"action": "send", "reward": "steps_after", "allowed_1": "available"}
    log = read_log(outside_data / "heartsteps/decisions.csv", columns=columns, group="user")
    assert log.masks == (Mask(1, "available"),)
    assert (log.n_steps, int(log.allowed.sum())) == (7540, 6061)
    assert log.behavior_prob.unique().tolist() == [0.4, 0.6, 1]


def test_the_summary_describes_each_column():
    summary = summarize(offers(allowed_call="has_phone"))
    json.dumps(summary, allow_nan=False)
    assert summary["states"] == {"kind": "mixed", "size": 3, "range": [0, 50.5]}
    assert [list(column.values()) for column in summary["columns"]] == [
        ["age", "state", 1, "number", [30, 50.5]],
        ["plan", "state", 1, "label", 3, ["NA", "basic", "pro"]],
        ["vip", "state", 1, "flag", 2 / 3],
        ["offer", "action", 0, "label", 3, ["Free gift", "call", "none"]],
        ["has_phone", "mask", 0, "flag", 0.75, "call"],
        ["spend", "reward", 0, "number", [1, 4]],
    ]


def test_inspect_takes_every_option_and_shows_each_column(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(
        "id;day;plan;age;action;spend\n1;24/02/01;1;;a;1,000\n1;24/01/31;2;40;b;2\n2;24/01/31;3;9;c;\n"
    )
    mapping = "--column episode=id t=day state=plan state=age reward=spend"
    options = "--kind plan=label --decimal , --date-format %y/%m/%d --drop-missing"
    assert main(["inspect", str(tmp_path / "a.csv"), *mapping.split(), *options.split()]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "plan state label 0 2: 1, 2",
        "age state number 1 from 40 to 40",
        "spend reward number 0 from 1 to 2",
    } <= {*lines}


def test_notes_go_to_standard_error(capsys):
    log = offers({"allowed_amount": 9.5})
    show_notes(log)
    assert capsys.readouterr() == ("", f"Note: {log.notes[0]}\n")


_CELLS = {
    "whole": st.integers(-5, 300),
    "fraction": st.integers(-999, 999).map(lambda x: (2 * x + 1) / 8),
    "word": st.sampled_from(["a", "B c", "None", "é", "x,y", "7b"]),
    "code": st.sampled_from(["007", "07", "010"]),
    "flag": st.booleans(),
    "answer": st.sampled_from(["yes", "no"]),
}


@st.composite
def tables(draw):
    """A frame and its `columns=`."""
    n = draw(st.integers(2, 8))

    def cells(kind, gaps=False):
        values = draw(st.lists(_CELLS[kind], min_size=n, max_size=n))
        gap = draw(st.integers(0, 2 * n)) if gaps else n
        return pd.Series([None if i == gap else x for i, x in enumerate(values)], dtype=object)

    kinds = draw(st.lists(st.sampled_from(sorted(_CELLS)), min_size=1, max_size=4))
    state = {f"my {kind} {i}": cells(kind, len(kinds) > 1) for i, kind in enumerate(kinds)}
    kinds = draw(st.lists(st.sampled_from(["whole", "word", "flag", "answer"]), max_size=2))
    action = {"offer": cells("word")} | {f"how {i}": cells(kind) for i, kind in enumerate(kinds)}
    frame = pd.DataFrame(state | action).assign(
        episode=cells(draw(st.sampled_from(["whole", "answer", "code"]))),
        t=range(n),
        reward=cells("fraction"),
        has_phone=(action["offer"] == "a") | cells("flag").astype(bool),
    )
    return frame, {"state": [*state], "action": [*action], "allowed_offer_a": "has_phone"}


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx", "jsonl", "frame"])
@given(table=tables(), random=st.randoms())
def test_format_and_order_do_not_change_the_log(saved, suffix, table, random):
    frame, columns = table
    rows, headers = (random.sample(list(axis), len(axis)) for axis in frame.axes)
    other = saved(frame.loc[rows, headers], suffix)
    assert_same(read_log(other, columns=columns), read_log(frame, columns=columns))


@given(tables())
def test_a_log_comes_back_from_its_frame(table):
    log = read_log(table[0], columns=table[1])
    assert_same(read_log(log.to_frame()), log)
