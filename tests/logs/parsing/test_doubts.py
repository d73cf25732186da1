"""What is read is what was meant, or the read stops and asks. Each doubt has a twin that reads."""

import datetime

import numpy as np
import pandas as pd
import pytest

from orlbook import InputError, read_log
from orlbook.cli import main

TWO_STEPS = pd.DataFrame(
    {"episode": np.repeat(range(4), 2), "step": [0, 1] * 4, "action": "a", "reward": [0, 10] * 4}
)


@pytest.mark.parametrize("separator", [";", "\t", ","])
def test_a_point_that_may_separate_thousands_is_asked_about(read, separator):
    text = "action;reward;behavior_prob\nmail;1.306;50%\nnone;800;50%\n".replace(";", separator)
    with pytest.raises(InputError, match="row 2: '1.306' is ambiguous.*decimal="):
        read(text)
    assert read(text, decimal=",").reward.tolist() == [1306, 800]
    assert read(text.replace("50%", "0.5")).reward.tolist() == [1.306, 800]


def test_three_decimals_are_doubted_only_where_a_comma_may_be_the_mark(read):
    assert read("action,reward\n0,1.306\n1,2\n").reward.tolist() == [1.306, 2]
    with pytest.raises(InputError, match="column 'state_0'.*ambiguous"):
        read("state_0;action;reward\n1.306;0;1\n2.500;1;0\n")


@pytest.mark.parametrize("cell", ['"', '"so he said'])
def test_a_stray_quote_swallows_no_rows(read, cell):
    text = "action\tnote\treward\na\tok\t1\nb\t{}\t2\na\tok\t3\nb\t{}\t4\n"
    with pytest.raises(InputError, match="row 3: a quotation mark"):
        read(text.format(cell, '5"'))
    assert read(text.format('"two\nlines, 2"', '5"')).reward.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("step", [0, 1]),
        ("Date", ["2024-01-31", "2024-02-01"]),
        ("sent_at", ["9 Jan 24", "2 Feb 24"]),
    ],
)
def test_a_column_that_contradicts_the_order_of_rows_is_asked_about(name, steps):
    frame = TWO_STEPS.drop(columns="step").assign(**{name: steps * 4})
    assert read_log(frame).reward.tolist() == [0, 10] * 4
    with pytest.raises(InputError, match=f"not in the order of '{name}'"):
        read_log(frame[::-1])
    assert read_log(frame[::-1], columns={"t": name}).reward.tolist() == [0, 10] * 4
    assert read_log(frame[::-1], columns={"t": None}).reward.tolist() == [10, 0] * 4


def test_a_temperature_named_t_orders_nothing():
    fever = TWO_STEPS.assign(T=[37, 36, 38, 39, 40, 37, 36, 38])
    with pytest.raises(InputError, match="'T' would reorder"):
        read_log(fever)
    assert read_log(fever, columns={"t": "step"}).reward.tolist() == [0, 10] * 4
    assert read_log(TWO_STEPS.rename(columns={"step": "T"})[::-1]).reward.tolist() == [0, 10] * 4


@pytest.mark.parametrize(
    ("header", "name"),
    [("done", "terminated"), ("Propensity", "behavior_prob"), ("pscore", "behavior_prob")],
)
def test_another_name_for_one_of_our_columns_is_asked_about(header, name):
    frame = TWO_STEPS.assign(**{header: 1})
    with pytest.raises(InputError, match=f"'{header}' looks like '{name}'"):
        read_log(frame)
    assert read_log(frame, columns={name: header}).table.roles[header] == name
    assert read_log(frame, columns={name: None}).table.roles[header] is None


def test_rows_that_go_on_are_not_taken_for_whole_episodes():
    rows = TWO_STEPS.drop(columns="episode")
    flagged = rows.drop(columns="step").assign(state=0, terminated=rows.step)
    for frame in rows, flagged:
        with pytest.raises(InputError, match="names no episodes"):
            read_log(frame)
        assert read_log(frame, columns={"episode": None}).n_episodes == 8
    columns = {"terminated": "done", "behavior_prob": 1}
    log = read_log(rows.assign(done=rows.step), columns=columns)
    assert log.returns().tolist() == [10] * 4
    with pytest.raises(InputError, match="names no episodes"):
        read_log(rows.assign(done=rows.step)[::-1], columns=columns)


def test_next_states_tell_episodes_from_shuffled_transitions():
    state = np.arange(40) % 10
    rows = pd.DataFrame({"state": state, "next_state": state + 1, "action": 0, "reward": 1})
    rows["terminated"] = state == 9
    assert read_log(rows).returns().tolist() == [10] * 4
    assert read_log(rows.sample(frac=1, random_state=0)).n_episodes == 40
    with pytest.raises(InputError, match="names no episodes"):
        read_log(rows.drop(columns="terminated"))


def ordered(times, **options):
    frame = pd.DataFrame({"episode": 1, "t": times, "action": 0, "reward": range(len(times))})
    return read_log(frame, **options).reward.tolist()


def test_dates_held_as_integers_are_asked_about():
    with pytest.raises(InputError, match="ambiguous"):
        ordered([31012024, 1022024])
    assert ordered([1022024, 31012024], date_format="%d%m%Y") == [1, 0]
    assert ordered([20240201, 20240131]) == ordered([100_001, 100_000]) == [1, 0]


@pytest.mark.parametrize("times", [["23:50", "00:10"], [datetime.time(0, 10), datetime.time(23)]])
def test_times_across_midnight_are_asked_about(times):
    with pytest.raises(InputError, match="past midnight"):
        ordered(times)
    assert ordered(["08:00", "21:00"]) == [0, 1]
    assert ordered(["23:50", "00:10"], date_format="%H:%M") == [1, 0]


def test_arrows_dates_order_the_steps():
    days = [datetime.date(2024, 2, 1), datetime.date(2024, 1, 1)]
    assert ordered(pd.array(days, "date32[pyarrow]")) == [1, 0]


def test_a_second_sheet_of_data_is_not_dropped(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        TWO_STEPS.to_excel(book, sheet_name="May")
        TWO_STEPS[["action", "reward"]].to_excel(book, sheet_name="June")
    with pytest.raises(InputError, match="'May' and 'June' both hold data"):
        read_log(path)


def with_state(cells, **options):
    frame = pd.DataFrame({"x": cells, "age": 1.5, "action": 0, "reward": 0})
    return read_log(frame, columns={"state": ["x", "age"]}, **options)


@pytest.mark.parametrize("form", ["${},800", "{} kg", "[0.{}]", "{},5 €", "[0.5 {}.25]"])
def test_amounts_with_units_do_not_become_labels(form):
    cells = [form.format(i) for i in range(10, 40)]
    with pytest.raises(InputError, match="an amount with a unit"):
        with_state(cells)
    assert len(with_state(cells, kinds={"x": "label"}).state_columns[0].labels) == 30


@pytest.mark.parametrize("form", ["store {}", "{}-39", "2024-01-{}", "({}, 2)", "#{}"])
def test_labels_with_digits_stay_labels(form):
    assert with_state([form.format(i) for i in range(1, 31)]).state_columns[0].kind == "label"


def test_an_id_in_the_state_is_named():
    assert "It is an id" in with_state([f"u{i}@example.org" for i in range(100)]).notes[0]


@pytest.mark.parametrize("cells", [[2**60, 2**60 + 1], [str(10**20), "1"]])
def test_long_whole_numbers_in_a_vector_do_not_merge(cells):
    with pytest.raises(InputError, match="more digits than a number keeps"):
        with_state(cells)
    assert len(with_state(cells, kinds={"x": "label"}).state[:, 0].unique()) == 2


@pytest.mark.parametrize(
    "ids", [["p1", "NULL"], ["p1", "NA"], ["1.23457E+15"] * 2, [1.23457e15] * 2, [2.0**60, 1]]
)
def test_episodes_whose_ids_were_lost_do_not_merge(ids):
    with pytest.raises(InputError, match="is no id|was rounded"):
        read_log(pd.DataFrame({"episode": ids, "action": 0, "reward": 0}))


@pytest.mark.parametrize(
    "ids", [["EU", "NA"], ["1e+05", "99999"], [1234567890123.0, 1234567890124]]
)
def test_ids_that_only_look_lost_are_kept(ids):
    assert read_log(pd.DataFrame({"episode": ids, "action": 0, "reward": 0})).n_episodes == 2


@pytest.mark.parametrize("word", ["Subtotal", "Total", "North total"])
def test_rows_of_subtotals_are_no_actions(word):
    frame = pd.DataFrame({"action": ["a", "b", word] * 3, "reward": [1, 2, 3, 2, 2, 4, 0, 5, 5]})
    with pytest.raises(InputError, match="row 2: .* a row of totals"):
        read_log(frame)
    assert read_log(frame.assign(reward=range(9)).replace(word, "total knee")).n_steps == 9


def rewarded(rewards, **options):
    return read_log(TWO_STEPS.assign(reward=rewards * 4), **options)


def test_a_reward_that_is_no_number_gets_advice_that_fits():
    with pytest.raises(InputError, match="'cured' is not a finite number. Write each value"):
        rewarded(["cured", "sick"])
    with pytest.raises(InputError, match="beyond the limit"):
        rewarded([1, 1e160])
    for drop_missing in False, True:
        with pytest.raises(InputError, match="write 0 for the steps before"):
            rewarded([None, 1], drop_missing=drop_missing)


def test_a_number_stands_for_every_propensity(saved, capsys):
    trial = pd.DataFrame({"action": list("abc"), "reward": [3, 0, 0]})
    assert read_log(trial, columns={"behavior_prob": 1 / 3}).behavior_prob.tolist() == [1 / 3] * 3
    assert main(["inspect", str(saved(trial, "csv")), "--column", "behavior_prob=1/4"]) == 0
    assert "from 0.25 to 0.25" in capsys.readouterr().out
    for impossible in 0, 0.5, 33:
        with pytest.raises(InputError, match="cannot be"):
            read_log(trial, columns={"behavior_prob": impossible})
