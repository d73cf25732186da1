"""A benchmark's runs as one table: a row for each learner, and a column for each log."""

from pathlib import PurePath

import numpy as np
import pandas as pd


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
    marks = {
        "†": by_cell(runs.status == "diverged", "sum"),
        "‡": by_cell(runs.status == "failed", "sum"),
    }
    table = means.map(_number) + errors.map(lambda x: "" if np.isnan(x) else f" ± {_number(x)}")
    for sign, counts in marks.items():
        table += counts.fillna(0).astype(int).map(sign.__mul__)
    logged = runs.groupby("log")[f"logged_{measure}"].mean()
    table.loc["the log"] = logged.map(_number)
    table.columns = pd.Index(_shortened(list(table.columns)))
    if scored:
        overall = means.mean(axis=1, skipna=False)
        overall["the log"] = logged.mean()
        table["mean"] = overall.map(_number)
        if overall.get("bc", 0) > 0:
            table["× bc"] = (overall / overall["bc"]).map(
                lambda x: "" if np.isnan(x) else f"{x:.2f}"
            )
    return table.rename_axis(index=measure, columns=None)


def legend(runs: pd.DataFrame) -> str:
    scored = runs.logged_score.notna().all()
    lines = ["The last policy's mean over seeds, with its standard error."]
    lines += ["A score of 0 is a random policy's return, and 100 an expert's."] * bool(scored)
    lines += ["For scores in place of returns, give --reference LOW HIGH."] * (not scored)
    lines += ["† A seed whose critic diverged."] * bool((runs.status == "diverged").any())
    if (runs.status == "failed").any():
        lines.append(f"‡ A seed that failed, and {'scores 0' if scored else 'has no return'}.")
    return "\n".join(lines)


def _number(x: float) -> str:
    return "" if np.isnan(x) else f"{x:,.1f}"


def _shortened(names: list[str]) -> list[str]:
    """Ours lose their version, and files in one folder lose that."""
    if len(names) > 1 and len({PurePath(name).parent for name in names}) == 1:
        return [PurePath(name).name for name in names]
    return [name.replace("-v5/sac-", " ") for name in names]
