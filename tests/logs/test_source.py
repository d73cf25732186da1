"""A log gives back the cells of the user's own table, however they were written and stored."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from written_cells import COLUMNS, each_column

from orlbook import InputError, read_log
from orlbook.logs import source
from orlbook.logs.frames import as_frame, as_series
from orlbook.logs.io import parquet


def table_of(case, n=9):
    rows = np.arange(n)
    x = pd.Series(COLUMNS[case][0]).iloc[rows % 3].reset_index(drop=True)
    others = {"age": rows + 0.5, "plan": np.where(rows < n / 2, "old", "new")}
    return pd.DataFrame({"x": x, **others, "action": np.where(rows % 2, "a", "b"), "reward": rows})


def log_of(source, case, state):
    kind = COLUMNS[case][1]
    return read_log(source, columns={"state": state}, kinds={"x": kind} if kind else None)


@pytest.fixture
def csv(tmp_path):
    def write(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return write


def seen_in(log):
    """The column `x`, for the log's own rows and, alike, for states that are given as points."""
    cells = log.state_frame().x
    pd.testing.assert_series_equal(log.state_frame(log.state).x, cells)
    return cells


@each_column
@pytest.mark.parametrize("state", [["x"], ["x", "plan"]], ids=" ".join)
def test_states_have_the_cells_of_the_table(case, state, csv, tmp_path):
    frame = table_of(case)
    for given, expected in (frame, frame), (csv(frame), pd.read_csv(csv(frame))):
        log = log_of(given, case, state)
        log.save(tmp_path / "log.npz")
        for one in log, read_log(tmp_path / "log.npz"):
            pd.testing.assert_series_equal(seen_in(one), expected.x)


@pytest.mark.parametrize("case", ["yes and no", "zip codes with a gap", "dates", "percentages"])
@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "json"])
def test_a_files_cells_are_as_pandas_reads_them(case, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 2)
    path, name = tmp_path / f"log.{suffix}", suffix.replace("xlsx", "excel")
    options = {"orient": "records", "date_format": "iso"} if suffix == "json" else {"index": False}
    getattr(table_of(case), f"to_{name}")(path, **options)
    expected = getattr(pd, f"read_{name}")(
        path, **{"engine": "calamine"} if name == "excel" else {}
    )
    pd.testing.assert_series_equal(seen_in(log_of(path, case, ["x", "plan"])), expected.x)


@each_column
def test_a_space_reads_its_own_table_however_that_is_loaded(case, csv):
    path = csv(frame := table_of(case))
    log = log_of(path, case, ["x", "age"])
    for loaded in frame, pd.read_csv(path), pd.read_csv(path, dtype=str):
        np.testing.assert_equal(log.state_space.from_frame(loaded).numpy(), log.state.numpy())


def test_a_load_that_loses_labels_is_named(csv):
    def loaded(*cells, **options):
        path = csv(table_of("digits").assign(x=list(cells) * 3))
        space = read_log(path, columns={"state": ["x", "age"]}).state_space
        return space.from_frame(pd.read_csv(path, **options))

    with pytest.raises(InputError, match=r"number 7 in 'x'.*\['07', '7'\].*as text"):
        loaded("07", "7", "8")
    with pytest.raises(InputError, match="dates in 'x'.*as text"):
        loaded("31/01/2024", "01/02/2024", "02/02/2024", parse_dates=["x"], dayfirst=True)
    with pytest.warns(UserWarning, match="'None'.*keep_default_na=False"):
        loaded("None", "gold", "")


def test_other_states_get_the_tables_types():
    frame = pd.DataFrame({"x": ["1", "2", "1"], "y": ["2", "3", None], "action": "a", "reward": 0})
    log = read_log(frame, columns={"state": "x", "next_state": "y"})
    assert log.state_frame(log.next_state).x.tolist() == ["2", "3", "1"]
    assert replace(log, state=log.next_state).state_frame().x.tolist() == ["2", "3", "1"]
    log = log_of(table_of("integers"), "integers", ["x", "age"])
    assert log.state_frame(torch.tensor([[7.0, 1]])).x.dtype == int
    assert log.state_frame(torch.tensor([[7.5, 1]])).x.tolist() == [7.5]


def test_each_row_keeps_its_own_spelling():
    cells = ["Yes", "yes", "no"] * 3
    log = log_of(table_of("digits").assign(x=cells), "digits", ["x", "age"])
    assert log.state_frame().x.tolist() == cells


VISITS = pd.DataFrame(
    {"episode": [2, 1, 3, 1], "t": [0, 1, 0, 0], "action": list("abab"), "reward": [1, 2, None, 4]}
).assign(email=list("wxyz"))


def test_rows_follow_the_log_and_a_saved_log_holds_only_used_columns(tmp_path):
    log = read_log(VISITS.set_axis([10, 11, 12, 13]), drop_missing=True).select([1, 0])
    assert log.table.select(["email"]).email.to_dict() == {10: "w", 13: "z", 11: "x"}
    assert log.table.roles["email"] is None
    log.save(tmp_path / "log.npz")
    for table in log.table, (saved := read_log(tmp_path / "log.npz").table):
        assert table.index.tolist() == [10, 13, 11] and table.positions.tolist() == [0, 3, 1]
        assert table.dropped.select(["action"]).action.to_dict() == {12: "a"}
    assert "email" not in saved.names


def test_blank_lines_are_counted_as_pandas_counts_them(read, tmp_path):
    log = read("action,reward,who\n0,1,a\n\n,,\n1,2,b\n")
    expected = pd.read_csv(tmp_path / "log.csv").who.dropna()
    pd.testing.assert_series_equal(log.table.select(["who"]).who, expected)


def test_a_last_column_that_no_row_fills_is_missing(read):
    assert read("action,reward,note\n0,1\n1,2\n").table.select(["note"]).note.isna().all()


def test_a_source_that_changes_is_never_read_in_its_new_state(csv, monkeypatch):
    frame = VISITS.dropna()
    logs = [read_log(frame), read_log(csv(frame))]
    monkeypatch.setattr(source, "_HELD_BYTES", 0)
    large = read_log(csv(frame))
    frame.loc[:, "email"] = "changed"
    path = csv(frame)
    for log in *logs, *pickle.loads(pickle.dumps(logs)):
        assert log.table.select(["email"]).email.tolist() == ["z", "x", "w"]
    for _ in "changed", "gone":
        with pytest.raises(InputError, match="has changed or gone"):
            large.table.select(["email"])
        path.unlink(missing_ok=True)


def test_a_sample_of_a_large_table_has_its_own_rows(csv, monkeypatch):
    monkeypatch.setattr(source, "_SAMPLED_ROWS", 20)
    table = read_log(csv(table_of("digits", 30))).table.take(np.array([7, 2, 7]))
    assert table.select(["age"]).age.tolist() == [7.5, 2.5, 7.5]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda x: pl.from_pandas(x).lazy()])
def test_frames_of_other_libraries_are_read_by_name(convert):
    frame = table_of("yes and no")
    log = read_log(convert(frame[frame.columns[::-1]]), columns={"state": ["x", "age"]})
    assert torch.equal(log.state, log_of(frame, "yes and no", ["x", "age"]).state)


def test_only_frames_and_columns_pass_the_door():
    assert as_series(pl.Series([1, 2])).tolist() == as_series(pa.array([1, 2])).tolist() == [1, 2]
    assert as_frame(np.ones((2, 2))) is as_frame(pl.Series([1])) is as_series(len) is None
