"""One score for each learner of a benchmark, with an interval (Agarwal et al., 2021)."""

from pathlib import Path

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, check_fraction
from orlbook._utils.files import replacing

PLOT_FILE = "scores.png"
_RESAMPLES = 2000


def summarize(runs: pd.DataFrame, *, confidence: float = 0.95) -> pd.DataFrame:
    """Sum up a benchmark by each learner's interquartile mean, and its multiple of cloning.

    The interquartile mean is that of the middle half of a learner's scores, pooled over logs and
    seeds. A failed run scores 0. Intervals resample the seeds within each log, so they speak of
    these logs alone. They are too narrow with few seeds: with three, 95% ones cover about 88%.

    Args:
        runs: What `benchmark` returns, or its `results.csv` as a DataFrame.
        confidence: Of the intervals.

    Returns:
        A row for each learner, best first: `iqm`, `low` and `high`; and, if `bc` ran and its mean
        score is positive, `multiple`, `multiple_low` and `multiple_high` for the ratio of the
        learner's mean score to that. With one seed on some log, there are no intervals.

    Raises:
        InputError: If a log has no scores, a learner lacks a log, or a run is there twice.

    Example:
        >>> import orlbook, pandas as pd
        >>> scores = {"seed": range(8), "score": [0, 1, 2, 3, 4, 5, 6, 100]}
        >>> runs = pd.DataFrame(scores).assign(log="a", algorithm="iql", logged_score=1)
        >>> float(orlbook.summarize(runs).iqm["iql"])
        3.5
    """
    check_fraction(confidence=confidence)
    _check(runs)
    rng, tails = np.random.default_rng(0), [(1 - confidence) / 2, (1 + confidence) / 2]
    iqms, means, spread = {}, {}, {}
    for name, own in runs.groupby("algorithm"):
        by_log = [np.sort(x.fillna(0)) for _, x in own.groupby("log").score]
        # The first row is the runs themselves.
        drawn = [np.vstack([x, rng.choice(x, (_RESAMPLES, len(x)))]) for x in by_log]
        iqms[name], means[name] = (
            _middle_half(np.hstack(drawn)),
            np.mean([x.mean(1) for x in drawn], 0),
        )
        spread[name] = min(map(len, by_log)) > 1

    def with_ends(values: np.ndarray, known: bool) -> list[float]:
        return [values[0], *(np.quantile(values[1:], tails) if known else [np.nan] * 2)]

    rows = {name: with_ends(x, spread[name]) for name, x in iqms.items()}
    table = pd.DataFrame.from_dict(rows, "index", columns=["iqm", "low", "high"])
    if "bc" in means and means["bc"][0] > 0:
        known = spread["bc"] and means["bc"].min() > 0
        ratios = [with_ends(x / means["bc"], known and spread[name]) for name, x in means.items()]
        table[["multiple", "multiple_low", "multiple_high"]] = ratios
    return table.rename_axis("algorithm").sort_values("iqm", ascending=False, kind="stable")


def _check(runs: pd.DataFrame) -> None:
    if lacking := {"log", "algorithm", "seed", "score", "logged_score"} - set(runs):
        raise InputError(f"these are not a benchmark's runs: they lack {min(lacking)!r}")
    if runs.logged_score.isna().any():
        log = runs.log[runs.logged_score.isna()].iloc[0]
        raise InputError(f"{log} has no scores. Give its benchmark a `reference`.")
    if (again := runs[runs.duplicated(["log", "algorithm", "seed"])]).size:
        raise InputError(
            f"{again.algorithm.iloc[0]} has several runs of one seed on {again.log.iloc[0]}, as "
            "with other settings. Keep one, or name them apart in the column `algorithm`."
        )
    counts = pd.crosstab(runs.algorithm, runs.log).stack()
    for name, log in counts.index[counts == 0]:
        raise InputError(f"{name} has no run on {log}. Leave out one of the two.")


def _middle_half(scores: np.ndarray) -> np.ndarray:
    cut = scores.shape[1] // 4
    return np.asarray(np.sort(scores)[:, cut : scores.shape[1] - cut].mean(1))


def save_plot(table: pd.DataFrame, folder: Path) -> Path:
    """Of what `summarize` gives."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from orlbook.plots import intervals
    from orlbook.plots.theme import RC

    ends = table[["low", "high"]].itertuples(index=False, name=None)
    with rc_context(RC), replacing(path := folder / PLOT_FILE) as temporary:
        figure = Figure(figsize=(6.4, 1 + 0.3 * len(table)))
        rows = dict(zip(table.index, zip(table.iqm, ends, strict=True), strict=True))
        intervals(ax := figure.subplots(), rows)
        ax.set_xlabel("normalized score: IQM, with a 95% interval")
        figure.savefig(temporary, dpi=150)
    return path
