"""Tables as people save them give the clean file's log, or a message that names the cause."""

import gzip
import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, read_log
from orlbook._utils import limits

CLEAN = """episode,t,state,action,reward,next_state,terminated,behavior_prob
1,0,0,1,0.5,1,false,0.25
1,1,1,0,-1.5,0,true,0.75
2,0,1,1,2.25,0,false,0.5
2,1,0,0,0,0,false,0.125
2,2,0,1,1,1,false,1
"""
HEADER, *LINES = CLEAN.splitlines()
FRAME = pd.read_csv(io.StringIO(CLEAN))


def assert_clean(log):
    expected = FRAME.assign(truncated=[False] * 4 + [True])
    pd.testing.assert_frame_equal(log.to_frame(), expected, check_like=True, check_dtype=False)


def with_steps(*steps):
    return FRAME.assign(t=[steps[t] for t in FRAME.t]).iloc[::-1].to_csv(index=False)


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "header": CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
    "british": CLEAN.replace("behavior", "behaviour"),
    "upper case": CLEAN.upper(),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "mixed flags": CLEAN.replace("true", "1").replace("false", "FALSE"),
    "blank rows": "\n\n" + CLEAN.replace("\n2,0", "\n\n,,,,,,,\n   \n2,0") + "\n\n",
    "title": 'Reward log, "March"; action items\n\n' + CLEAN,
    "padded title": "Trial 7,,,,,,,\n,,,,,,,\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "extra columns": FRAME.assign(note='a, "b"\nc', group=3).to_csv(),
    "shuffled": "\n".join([HEADER, *(LINES[i] for i in (4, 1, 2, 0, 3))]),
    "whole numbers as floats": FRAME.astype({"state": float, "action": float}).to_csv(index=False),
    "iso dates": with_steps("2024-01-31", "2024-02-01 08:00", "2024-10-01"),
    "day first": with_steps("09/01/2024", "02/02/2024", "13/02/2024"),
    "month first": with_steps("1/9/2024", "1/13/2024", "10/1/2024"),
    "either way": with_steps("01/02/2024", "01/03/2024", "01/04/2024"),
    "named months": with_steps("9 Jan 2024", "2 Feb 2024", "1 Apr 2024"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_variant_gives_the_clean_log(read, text):
    assert_clean(read(text))


def test_other_formats_give_the_clean_log(tmp_path, read):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["a study"]}).to_excel(book, sheet_name="Read me")
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False)
        book.sheets["Data"]["A1"] = "A title"
    np.savez(tmp_path / "a.npz", **{name: FRAME[name].to_numpy() for name in FRAME})
    for path in tmp_path.glob("a.*"):
        assert_clean(read_log(path))
    assert_clean(read(gzip.compress(CLEAN.encode()), "LOG.CSV.gz"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read_log(FRAME.set_index(["episode", "t"])))


def test_columns_are_mapped_by_name(read):
    text = CLEAN.replace("episode", "Patient ID").replace("reward", "state_0")
    assert_clean(read(text, columns={"episode": "patient id", "reward": "state_0"}))


def test_reading_leaves_the_frame_alone_and_shares_no_memory_with_it():
    frame = FRAME.copy()
    read_log(frame).reward.zero_()
    assert frame.equals(FRAME)


def test_compound_keys_and_vectors():
    frame = pd.DataFrame({"user": [1, 1, 2], "day": [0, 1, 0], "x": 1, "y": [2, 3, 4], "reward": 0})
    log = read_log(
        frame.assign(action=[[0.5, 1]] * 3),
        columns={"episode": ["user", "day"], "state": ["y", "x"]},
    )
    assert log.episode_labels.tolist() == ["1/0", "1/1", "2/0"]
    assert log.state.tolist() == [[2, 1], [3, 1], [4, 1]]
    assert log.action.tolist() == [[0.5, 1]] * 3


def test_vector_columns_are_ordered_by_number():
    frame = pd.DataFrame({f"state_{i}": [i] for i in sorted(range(12), key=str)})
    assert read_log(frame.assign(action=0, reward=0)).state.tolist() == [list(range(12))]


def test_a_successor_never_crosses_an_episodes_end():
    log = read_log(FRAME.drop(columns="next_state"))
    assert log.has_next.tolist() == [True, False, True, True, False]
    assert log.next_state[log.has_next].tolist() == [1, 0, 0]


def test_the_next_state_of_a_last_row_may_be_blank_or_a_word(read):
    blank = read(CLEAN.replace("0,true", ",true"))
    assert blank.has_next.tolist() == [True, False, True, True, True]
    assert blank.state.tolist() == FRAME.state.tolist()
    word = read(CLEAN.replace("0,true", "END,true"))
    assert word.state.tolist() == FRAME.state.tolist()
    assert word.state_labels is None


def test_without_an_episode_column_each_row_is_one():
    log = read_log(FRAME.drop(columns=["episode", "t"]))
    assert log.lengths.tolist() == [1] * 5
    assert "no 'episode' column" in log.notes[0]


def test_long_ids_and_words_that_look_missing_survive(read):
    log = read("episode,action,reward\n9007199254740993,None,1\n\n9007199254740992,NA,2\n")
    assert log.reward.tolist() == [2, 1]
    assert log.action_labels.tolist() == ["NA", "None"]
    assert log.notes == ("Blank rows skipped: 1.",)


def test_a_near_miss_in_the_header_is_pointed_out(read):
    log = read(CLEAN.replace("next_state", "next_stat"))
    assert 'columns={"next_state": "next_stat"}' in log.notes[0]


MISTAKES = [
    ("", "log.csv: the file is empty"),
    ("\n \n", "log.csv: the file is empty"),
    (HEADER, "log.csv: there is a header but no rows"),
    (CLEAN.replace("reward", "gain"), "log.csv: there is no 'reward' column"),
    (CLEAN.replace("t,state", "Reward,state"), "both mean 'reward'"),
    (CLEAN.replace("2.25", ""), "log.csv, column 'reward', row 4: the value is missing"),
    ("Title\n\n" + CLEAN.replace("2.25", "n/a"), "column 'reward', row 6: 'n/a' is not a finite"),
    (CLEAN.replace("2.25", "inf"), "column 'reward', row 4: inf is not a finite"),
    (CLEAN.replace("2.25", '"1,234"'), "column 'reward', row 4: '1,234' is not a finite"),
    (CLEAN.replace("2.25", "2,25"), "line 4"),
    (CLEAN.replace("0.5,1", "0,5,1"), "more values than the header"),
    (CLEAN.replace("0.75", "0"), "column 'behavior_prob', row 3: the probability is 0"),
    (CLEAN.replace("0.75", "75"), "column 'behavior_prob', row 3: the probability 75.0 is above 1"),
    (
        CLEAN.replace("0.75", "-0.1"),
        "column 'behavior_prob', row 3: the probability -0.1 is negative",
    ),
    (CLEAN.replace("true", "maybe"), "column 'terminated', row 3: 'maybe' is neither true nor"),
    (CLEAN.replace("2,2,", "2,1,"), "column 't', row 6: episode 2 repeats the step 1 of row 5"),
    (CLEAN.replace("2,2,", "2,x,"), "column 't', row 6: 'x' is not a step number"),
    (CLEAN.replace("2,2,0", "2,2,NaN"), "column 'state', row 6: 'NaN' stands among numbers"),
    (CLEAN + "Total,,,,2.25,,,\n", "row 7: 'Total' seems to open a row of totals"),
    (with_steps("01/02/2024", "02/01/2024", "03/03/2024"), "day first or month first"),
    ("action,reward\ncafé,1\n".encode("cp1252"), "encoding="),
    (CLEAN.encode("utf-16-le"), "encoding="),
    ("state_0,state_2,action,reward\n1,1,1,1\n", "state_1 is missing"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_mistake_gets_a_message_that_locates_it(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.xlsx", "a.jsonl", "a.npz", "a.h5", "a.csv.gz", "a.pkl"]
)
def test_a_damaged_or_unknown_file_gets_a_message(read, name):
    with pytest.raises(InputError, match=name):
        read("not what the name says", name)


def test_wrong_column_names_suggest_right_ones():
    with pytest.raises(InputError, match="Did you mean 'episode'"):
        read_log(FRAME, columns={"episod": "t"})
    with pytest.raises(InputError, match="no column 'rewrd'.*Did you mean 'reward'"):
        read_log(FRAME, columns={"reward": "rewrd"})
    with pytest.raises(InputError, match="row 1: the group changes"):
        read_log(FRAME, group="state")


def test_a_log_beyond_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    with pytest.raises(InputError, match="the limit is 4"):
        read(CLEAN)


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    FRAME.to_parquet(tmp_path / "by episode", partition_cols=["episode"])
    (tmp_path / "by episode/_SUCCESS").touch()
    assert_clean(log := read_log(tmp_path / "by episode"))
    assert log.table.select(["episode", "reward"]).reward.tolist() == FRAME.reward.tolist()
    (folder := tmp_path / "parts").mkdir()
    FRAME.drop(columns="t")[:3].to_parquet(folder / "part-2.parquet")
    FRAME.drop(columns="t")[3:].astype({"reward": int}).to_parquet(folder / "part-10.parquet")
    FRAME.to_csv(folder / "more.csv")
    assert_clean(log := read_log(folder))
    assert "more.csv" in log.notes[0]


def test_integer_categories_stay_labels_in_parquet(saved):
    frame = FRAME.assign(store=pd.Categorical([10, 20, 10, 30, 10])).drop(columns="next_state")
    log = read_log(saved(frame, "parquet"), columns={"state": ["store", "state"]})
    assert [column.kind for column in log.state_columns] == ["label", "number"]


def test_a_distant_cell_does_not_stretch_a_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        FRAME.to_excel(book, sheet_name="log", index=False)
        book.sheets["log"]["XFD1048576"].number_format = "0.0"
    assert_clean(read_log(path))
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, sheet_name="log", index=False)
        book.sheets["log"]["XFD1048576"] = "x"
    with pytest.raises(limits.TooLargeError, match="column XFD and row 1,048,576"):
        read_log(path)


@pytest.mark.parametrize("library", [np, torch])
def test_a_cell_may_hold_an_array_of_any_shape(library):
    rows = [
        {
            "state": library.asarray([[i, 1.0], [2, 3]]),
            "action": library.asarray(i % 2),
            "reward": library.asarray(i / 2),
        }
        for i in range(3)
    ]
    log = read_log(pd.DataFrame(rows))
    assert log.state.tolist() == [[i, 1, 2, 3] for i in range(3)]
    assert log.action.tolist() == [0, 1, 0] and log.reward.tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("suffix", ["frame", "parquet"])
@pytest.mark.parametrize("mark", [None, ","])
def test_a_decimal_type_has_no_thousands_separator(saved, suffix, mark):
    frame = pd.DataFrame({"action": 0, "reward": [Decimal("1.306"), Decimal(800)]})
    assert read_log(saved(frame, suffix), decimal=mark).reward.tolist() == [1.306, 800]


def test_an_index_level_may_be_a_column_too():
    assert_clean(read_log(FRAME.set_index("episode", drop=False).set_index("t", append=True)))


def test_headers_may_come_as_an_index_and_our_names_are_text():
    log = read_log(FRAME.drop(columns="next_state"), columns={"state": FRAME.columns[1:3]})
    assert log.state_space.names == ["t", "state"]
    with pytest.raises(InputError, match="0 is not a column of a log"):
        read_log(FRAME, columns={0: "state"})


def test_json_that_pandas_cannot_read_gets_a_message(read):
    log = read(f'{{"action": 0, "reward": 1, "id": {10**24}}}', "log.jsonl")
    with pytest.raises(InputError, match="pandas cannot read"):
        log.table.select(["id"])
