"""A benchmark's runs: their rows in the run store, and the table that sums them up."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.files import inert, write_csv
from orlbook._utils.migrations import BENCHMARK_VERSION, comparable_settings, upgrade_benchmark_row
from orlbook._utils.run_store import RUNS, RunStore, StoredRun, hash_of
from orlbook.workflows.benchmark_scores import summarize

RESULTS_FILE = "results.csv"
_RECIPE = ("log", "algorithm", "seed", "simulator", "steps", "episodes", "data", "settings")
_COLUMNS = (
    *_RECIPE[:-1],
    *("status", "return", "logged_return", "score", "logged_score", "q", "cpu_seconds"),
    *("rows_sha256", "folder", "format_version", "sources_hash", "inputs_hash"),
)
_TEXTS = ("log", "algorithm", "data", "rows_sha256", "sources_hash", "inputs_hash")


class BenchmarkStore(RunStore):
    """A run's record is its row of `results.csv`, so the table alone is enough to go on from.

    `inputs` holds today's `inputs_hash` of each run that is asked for, by its name.
    """

    tables = (RESULTS_FILE,)

    def __init__(self, folder: Path, inputs: Mapping[str, str]) -> None:
        super().__init__(folder)
        self.inputs = inputs

    def read(self, folder: Path) -> list[StoredRun]:
        if not (path := folder / RESULTS_FILE).exists():
            return []
        try:
            texts = dict.fromkeys(_TEXTS, str)
            table = pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=[""])
            newer = table["format_version"].max() > BENCHMARK_VERSION
            rows = table.to_dict("records")
            runs = [] if newer else [stored(upgrade_benchmark_row(row)) for row in rows]
        except (ValueError, KeyError, TypeError) as error:
            if folder != self.folder:
                return []
            raise InputError(f"{path} is not a benchmark's. Choose another folder.") from error
        if newer:
            raise InputError(f"{path} was written by a newer orlbook. Upgrade orlbook.")
        return runs

    def write_tables(
        self, folder: Path, runs: Sequence[StoredRun], outdated: Mapping[str, str]
    ) -> None:
        if not runs:
            return
        columns = [*_COLUMNS, *["outdated"] * bool(outdated), "settings"]
        rows = ({**run.record, "outdated": outdated.get(run.name)} for run in runs)
        cells = ([inert(row[name]) for name in columns] for row in rows)
        write_csv(folder / RESULTS_FILE, columns, sorted(cells, key=lambda row: row[:3]))

    def changed_input(self, run: StoredRun) -> str | None:
        then = run.record["inputs_hash"]
        same = pd.isna(then) or self.inputs.get(run.name, then) == then
        return None if same else "its log, its simulator or its learner"


def name_of(row: Mapping[str, Any]) -> str:
    settings = comparable_settings(row["algorithm"], row["settings"])
    return hash_of([*(inert(row[name]) for name in _RECIPE[:-1]), settings])


def stored(row: Mapping[str, Any]) -> StoredRun:
    """A learner that fails does so again, so that too is a result."""
    record = {name: row[name] for name in (*_COLUMNS, "settings")}
    return StoredRun(name_of(row), [f"{RUNS}/{PurePath(row['folder']).name}"], record)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean scores over seeds, as text; or returns, if some log has no references.

    A failed run scores 0, as a random policy does, so that dropping it cannot flatter its learner.
    """
    scored = runs.logged_score.notna().all()
    measure = "score" if scored else "return"
    runs = runs.assign(value=runs.score.fillna(0) if scored else runs["return"])
    order = {"index": runs.algorithm.unique(), "columns": runs.log.unique()}

    def by_cell(values: pd.Series, how: str) -> pd.DataFrame:
        return values.groupby([runs.algorithm, runs.log]).agg(how).unstack().reindex(**order)

    means, errors = by_cell(runs.value, "mean"), by_cell(runs.value, "sem")
    table = means.map(_number) + errors.map(lambda x: "" if np.isnan(x) else f" ± {_number(x)}")
    for status, sign in ("diverged", "†"), ("failed", "‡"):
        counts = by_cell(runs.status == status, "sum")
        table += counts.fillna(0).astype(int).map(sign.__mul__)
    logged = runs.groupby("log")[f"logged_{measure}"].mean()
    table.loc["the log"] = logged.map(_number)
    table.columns = pd.Index(_shortened(list(table.columns)))
    if scored:
        overall = means.mean(axis=1, skipna=False)
        overall["the log"] = logged.mean()
        table["mean"] = overall.map(_number)
        found = summarize(runs).reindex(table.index)
        table["IQM"] = found[["iqm", "low", "high"]].apply(_with_interval, axis=1, decimals=1)
        if overall.get("bc", 0) > 0:
            ratios = found.filter(like="multiple").assign(multiple=overall / overall["bc"])
            table["× bc"] = ratios.apply(_with_interval, axis=1, decimals=2)
    return table.rename_axis(index=measure, columns=None)


def legend(runs: pd.DataFrame) -> str:
    scored = runs.logged_score.notna().all()
    lines = ["The last policy's mean over seeds, with its standard error."]
    if scored:
        lines.append("A score of 0 is a random policy's return, and 100 an expert's.")
        lines.append("IQM: the mean of the middle half of all runs. Brackets hold 95% intervals.")
    else:
        lines.append("For scores in place of returns, give --reference LOW HIGH.")
    if (runs.status == "diverged").any():
        lines.append("† A seed whose critic diverged.")
    if (runs.status == "failed").any():
        lines.append(f"‡ A seed that failed, and {'scores 0' if scored else 'has no return'}.")
    return "\n".join(lines)


def _number(x: float, decimals: int = 1) -> str:
    return "" if np.isnan(x) else f"{x:,.{decimals}f}"


def _with_interval(row: pd.Series, decimals: int) -> str:
    value, low, high = (_number(x, decimals) for x in row)
    return f"{value} [{low}, {high}]" if low else value


def _shortened(names: list[str]) -> list[str]:
    """Ours lose their version, and files in one folder lose that."""
    if len(names) > 1 and len({PurePath(name).parent for name in names}) == 1:
        return [PurePath(name).name for name in names]
    return [name.replace("-v5/", " ").replace(" sac-", " ") for name in names]
