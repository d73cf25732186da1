"""Keys stay what they were, and numbers and dates are read as meant or refused."""

import gzip
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from orlbook import InputError, read_log
from orlbook.logs.io import delimited
from orlbook.policies import read_policy

TWINS = [
    ["007", "7"],
    ["1.1", "1.10"],
    ["12345678901234567890", "12345678901234567891"],
    ["1234567890123456789012", "1234567890123456789013"],
]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_ROWS", 8)


@pytest.mark.parametrize("twins", TWINS, ids=lambda twins: twins[0])
def test_keys_that_numbers_would_merge_stay_apart(stored, twins):
    table = stored(episode=twins, who=twins, state=twins, action=twins, reward=[1, 2])
    log = read_log(table, group="who")
    for labels in log.episode_labels, log.state_labels, log.action_labels:
        assert labels.tolist() == twins
    assert log.group.tolist() == log.state.tolist() == log.action.tolist() == [0, 1]
    policy = read_policy(stored(state=twins, action=twins, prob=1))
    assert policy.state_labels.tolist() == policy.action_labels.tolist() == twins


def test_twenty_digit_json_numbers_stay_apart(read):
    lines = [f'{{"episode": {key}, "action": {key}, "reward": 1}}' for key in TWINS[2]]
    log = read("\n".join(lines), "log.jsonl")
    assert log.episode_labels.tolist() == log.action_labels.tolist() == TWINS[2]


def test_plain_whole_numbers_stay_integers_and_padded_keys_keep_their_order(stored):
    log = read_log(stored(episode=["10", "9"], state=["1", "1.0"], action=["0", "3"], reward=0))
    assert (log.episode_labels.tolist(), log.action.tolist()) == ([9, 10], [3, 0])
    assert (log.state.tolist(), log.state_labels) == ([1, 1], None)
    log = read_log(stored(episode=["100", "99", "01"], action=0, reward=[3, 2, 1]))
    assert log.episode_labels.tolist() == ["01", "99", "100"]
    assert log.reward.tolist() == [1, 2, 3]


def test_a_measurement_stays_a_number_however_it_is_spelled(stored):
    doses = ["0.5", "0.50", *(f"{i}.25" for i in range(30))]
    log = read_log(stored(state=doses, action=doses, reward=0))
    assert log.state[:, 0].tolist() == log.action[:, 0].tolist() == list(map(float, doses))


def test_a_frame_of_arrow_types_keeps_long_ids():
    frame = pd.DataFrame({"episode": [2**60, 2**60 + 1], "action": 0, "reward": 0.5})
    log = read_log(frame.convert_dtypes(dtype_backend="pyarrow"))
    assert log.episode_labels.tolist() == [2**60, 2**60 + 1]


def test_true_and_false_in_a_csv_are_one_and_zero(read):
    log = read("state,action,reward\nTrue,false,TRUE\nFalse,true,FALSE\n")
    assert (log.state.tolist(), log.action.tolist()) == ([1, 0], [0, 1])
    assert log.reward.tolist() == [1, 0]
    assert log.state_labels is log.action_labels is None


def test_text_that_only_looks_like_a_quantity_stays_a_label():
    for labels in ["10%", "20%"], ["1,2", "1,3"], ["1", "2", "end"]:
        log = read_log(pd.DataFrame({"action": labels, "reward": 0}))
        assert (log.action_labels.tolist(), log.notes) == (labels, ())


def test_a_spelling_in_a_late_chunk_counts_as_in_the_first(read, small_chunks):
    rows = [f"{i},{i % 3},{i / 8},{i % 2 == 0},0,1" for i in range(1100)]
    text = "\n".join(["episode,a,b,c,action,reward", *rows, "007,x,NA,,1,1"])
    log = read(text, columns={"state": ["a", "b", "c"]})
    assert log.n_episodes == 1101
    assert log.state_columns[0].labels.tolist() == ["0", "1", "2", "x"]
    np.testing.assert_equal(log.state[7:9].numpy(), [[3, np.nan, np.nan], [1, 7 / 8, 0]])


@pytest.mark.parametrize(
    "cells", [["0.5", "#DIV/0!", "2.5"], ["0.5", "oops", "2.5"], ["1", "#REF!", "2"]]
)
def test_one_bad_cell_is_named_with_the_way_out(stored, cells):
    table = stored(state=cells, action=0, reward=1)
    message = rf"column 'state', row \d: {re.escape(repr(cells[1]))} stands among numbers.*kinds="
    with pytest.raises(InputError, match=message):
        read_log(table)
    assert read_log(table, kinds={"state": "label"}).state_labels.tolist() == sorted(cells)


NUMBERS = [
    (["1.200", "950"], "0,5", None, [1200, 950]),
    (["1.200", "950"], "0.5", None, [1.2, 950]),
    (["1.200", "950"], "1", ",", [1200, 950]),
    (["1,200", "950"], "0,5", None, [1.2, 950]),
    (["1,200", "950"], "1", ".", [1200, 950]),
    (["1.200", "0.25"], "0,5", None, [1.2, 0.25]),
    (["1.234,50", "−2"], "1", None, [1234.5, -2]),
    (["1,234.50", "1,000,000"], "1", None, [1234.5, 1e6]),
    (["1\u00a0234,5", "2 000"], "1", None, [1234.5, 2000]),
    (["50%", "12.3 %"], "50%", None, [0.5, 0.123]),
]


@pytest.mark.parametrize(("cells", "prob", "decimal", "expected"), NUMBERS)
def test_numbers_as_they_are_written(stored, cells, prob, decimal, expected):
    log = read_log(stored(action=0, reward=cells, behavior_prob=prob), decimal=decimal)
    assert log.reward.tolist() == expected


def test_a_point_read_as_a_thousands_separator_is_noted(read):
    (note,) = read("action;reward;behavior_prob\n0;1.200;0,5\n1;950;0,5\n").notes
    assert "'1.200'" in note


def test_a_late_decimal_comma_settles_the_rows_before_it(read, small_chunks):
    log = read("action;reward\n" + "0;1.200\n" * 1500 + "1;1,125\n" * 20 + "1;0,5\n")
    assert log.reward.tolist() == [1200] * 1500 + [1.125] * 20 + [0.5]


def test_a_number_in_a_spreadsheet_is_not_read_again_as_text(saved):
    frame = pd.DataFrame({"action": 0, "reward": [1.234, "1.234", "0,5"]})
    assert read_log(saved(frame, "xlsx")).reward.tolist() == [1.234, 1234, 0.5]


@pytest.mark.parametrize("column", ["reward", "state_0"])
def test_a_comma_that_could_be_either_names_the_option(stored, column):
    table = stored(**{"action": 0, "reward": 0, column: ["950", "1,234"]})
    with pytest.raises(InputError, match="'1,234' .*decimal="):
        read_log(table)


def test_a_policy_table_takes_the_decimal_mark(tmp_path):
    (tmp_path / "p.csv").write_text("state;action;prob\n0;0;1,000\n")
    assert read_policy(tmp_path / "p.csv", decimal=",").table.tolist() == [[1]]
    with pytest.raises(InputError, match="decimal="):
        read_policy(tmp_path / "p.csv")


def steps(dates):
    return "episode;t;action;reward\n" + "".join(f"1;{x};0;{i}\n" for i, x in enumerate(dates))


@pytest.mark.parametrize(
    "dates",
    [
        ["01/01/24 08:00", "31/12/23 09:00"],
        ["1/1/24 8:00 AM", "12/31/23 9:00 PM"],
        ["01/01/24", "31/12/23"],
        ["02.01.24", "01.02.23"],
        ["1 Jan 24", "31 Dec 23"],
        ["1 Jun 2024", "1 May 2024"],
        ["1 May 2024", "1 Apr 2024"],
        ["May 1, 2024", "April 1, 2024"],
        ["10:00", "9:30"],
        ["010", "9"],
    ],
    ids=lambda dates: dates[0],
)
def test_dates_order_the_steps(read, dates):
    assert read(steps(dates)).reward.tolist() == [1, 0]


def test_a_year_that_may_come_first_needs_the_format(read):
    text = steps(["24/01/31", "24/02/01"])
    with pytest.raises(InputError, match="ambiguous.*date_format="):
        read(text)
    assert read(text, date_format="%y/%m/%d").reward.tolist() == [0, 1]
    assert read(text, date_format="%d/%m/%y").reward.tolist() == [1, 0]
    with pytest.raises(InputError, match="row 2: '24/01/31' is not .* like '%m/%d/%y'"):
        read(text, date_format="%m/%d/%y")
    with pytest.raises(InputError, match="'%Q' is no date format"):
        read(text, date_format="%Q")


@pytest.mark.parametrize(
    ("dates", "layout"),
    [
        (["12.2023", "01.2024"], "%m.%Y"),
        (["12.2019", "1.2020"], "%m.%Y"),
        (["2023.9", "2023.10"], "%Y.%m"),
        (["31.01", "01.02"], "%d.%m"),
        (["122023", "012024"], "%m%Y"),
        (["31012024", "01022024"], "%d%m%Y"),
        (["31012024", "15022024"], "%d%m%Y"),
        (["310124", "150224"], "%d%m%y"),
    ],
)
def test_dates_that_are_numbers_too_need_the_format(read, dates, layout):
    with pytest.raises(InputError, match="ambiguous.*date_format="):
        read(steps(dates))
    assert read(steps(dates), date_format=layout).reward.tolist() == [0, 1]


def test_months_that_pandas_took_for_fractions_are_not_reversed():
    with pytest.raises(InputError, match="ambiguous"):
        read_log(pd.DataFrame({"episode": 1, "t": [12.2019, 1.2020], "action": 0, "reward": 0}))


@pytest.mark.parametrize(
    "times", [["01.2024", "02.2024"], ["08.30", "09.15"], ["1.11", "1.5"], ["2023.25", "2023.5"]]
)
def test_fractions_with_one_likely_order_need_no_format(read, times):
    assert read(steps(times)).reward.tolist() == [0, 1]


def test_dates_written_as_digits_follow_the_format(read):
    assert read(steps(["01022024", "31012024"]), date_format="%d%m%Y").reward.tolist() == [1, 0]


@pytest.mark.parametrize("column", ["episode", "action", "remark"])
def test_a_row_of_totals_is_refused(stored, column):
    table = stored(
        **{column: ["a", "b", "Total"]} | {"action": ["a", "b", "Total"], "reward": [1, 2, 3]}
    )
    with pytest.raises(
        InputError, match=f"column '{column}'.*'Total' seems to open a row of totals"
    ):
        read_log(table)


def test_a_row_of_totals_is_found_above_other_footers(read):
    with pytest.raises(InputError, match="row 3: 'TOTAL:' seems to open a row of totals"):
        read("action,reward\n0,1\nTOTAL:,1\nMedian,1\n\n")


def test_a_label_may_be_called_total(read):
    assert read("action,reward\ntotal,1\npartial,2\ntotal,3\n").n_steps == 3
    assert read("action,reward\npartial,2\ntotal,3\n", kinds={"action": "label"}).n_steps == 2


def test_a_separator_inside_a_header_does_not_mislead(read):
    log = read(
        "action;reward;dose, mg, daily, oral\n0;1;2,5\n", columns={"state": "dose, mg, daily, oral"}
    )
    assert log.state.tolist() == [[2.5]]


def test_spaces_separate_values_but_cannot_leave_one_out(read):
    assert read('  action   reward x\n "low dose"  1.5 NA \n').action_labels.tolist() == [
        "low dose"
    ]
    with pytest.raises(InputError, match="row 3: there are fewer values than columns"):
        read("action x reward y\n0 1 2 3\n0  2 3\n")


def test_json_lines_may_be_named_json(read):
    text = '{"action": 0, "reward": 1}\n\n{"reward": 2, "action": 1}\n'
    assert read(text, "log.json").reward.tolist() == [1, 2]


def test_a_hidden_sheet_yields_to_a_visible_one(tmp_path):
    book = Workbook()
    old, new = book.active, book.create_sheet("new")
    old.sheet_state, book.active = "hidden", 1
    for row in ["episode", "action", "reward"], [0, 0, 1]:
        old.append(row)
    for row in ["action", "reward"], [0, 2]:
        new.append(row)
    book.save(tmp_path / "log.xlsx")
    assert read_log(tmp_path / "log.xlsx").reward.tolist() == [2]


def damages(whole):
    yield whole[: len(whole) // 2]
    for at in range(40, len(whole) - 8, len(whole) // 12):
        yield whole[:at] + bytes(x ^ 0x55 for x in whole[at : at + 4]) + whole[at + 4 :]


def test_a_broken_gzip_is_called_damaged(read):
    text = "action,reward\n" + "".join(f"{i % 2},{i / 7}\n" for i in range(5000))
    for broken in damages(gzip.compress(text.encode(), mtime=0)):
        with pytest.raises(InputError, match="log.csv.gz is damaged"):
            read(broken, "log.csv.gz")


def test_a_broken_spreadsheet_is_called_damaged(read, saved):
    path = saved(pd.DataFrame({"action": 0, "reward": range(9)}), "xlsx")
    copies = [path.read_bytes()[:-200]]
    for part in "xl/workbook.xml", "xl/worksheets/sheet1.xml":
        with zipfile.ZipFile(path) as whole, zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for name in whole.namelist():
                data = whole.read(name)
                copy.writestr(name, data[: len(data) // 2] if name == part else data)
        copies.append(buffer.getvalue())
    for broken in copies:
        with pytest.raises(InputError, match="log.xlsx is damaged"):
            read(broken, "log.xlsx")


def test_a_huge_number_in_a_header_is_refused(read):
    with pytest.raises(InputError, match="state_1 is missing, though there is a state_1700000000"):
        read("state_1700000000,action,reward\n1,1,1\n")


def test_actg_175_reads_as_it_is(outside_data):
    columns = {"state": ["age", "wtkg", "cd496"], "action": "arms", "reward": "cd420"}
    log = read_log(outside_data / "actg175/ACTG175.txt", columns=columns)
    means = [round(log.reward[log.action == arm].mean().item(), 1) for arm in range(4)]
    assert means == [336.1, 403.2, 372.0, 374.3]
    assert log.state.isnan().sum(0).tolist() == [0, 0, 797]


@pytest.mark.parametrize("columns", [{}, {"state": "dose"}], ids=["unused", "state"])
def test_a_decimal_comma_in_any_column_tells_what_a_point_means(read, columns):
    text = "action;reward;dose\n0;1.200;0,5\n"
    frame = pd.read_csv(io.StringIO(text), sep=";", dtype=str)
    late = text.replace("0,5", "1") + "0;950;1\n" * 1100 + "0;950;0,5\n"
    for log in (
        read(text, columns=columns),
        read(late, columns=columns),
        read_log(frame, columns=columns),
    ):
        assert log.reward[0] == 1200
        assert any("thousands separator" in note for note in log.notes)
    assert read(text, decimal=".").reward.tolist() == [1.2]


@pytest.mark.parametrize(
    "text",
    [
        'action,reward,items\n0,1.200,"1,2"\n0,2.125,"1,2,3"\n',
        'action,reward,behavior_prob,items\n0,1.200,0.5,"1,2"\n0,2.125,0.5,"3,4"\n',
    ],
    ids=["lists", "a point elsewhere"],
)
def test_commas_in_an_unused_column_need_not_be_decimal(read, text):
    assert read(text).reward.tolist() == [1.2, 2.125]
