"""The figures of a page, each as its caption and a PNG in base 64."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import pandas as pd

from orlbook.reporting.text import Value, level


def _figure(draw: Callable[..., str]) -> Callable[..., tuple[str, str]]:
    """`draw` takes axes and `plots`, which is slow to import, and returns the caption."""

    @wraps(draw)
    def drawn(*args: Any) -> tuple[str, str]:
        import matplotlib
        from matplotlib.figure import Figure

        from orlbook import plots
        from orlbook.plots.theme import RC

        with matplotlib.rc_context(RC), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the page's table has the label in full
            figure, png = Figure(figsize=(7, 3.2)), io.BytesIO()
            caption = draw(figure.subplots(), plots, *args)
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
        return caption, base64.b64encode(png.getvalue()).decode()

    return drawn


@_figure
def estimates(ax: Any, plots: Any, rows: Mapping[str, Value], confidence: float) -> str:
    plots.intervals(ax, {k: (v.value, v.interval) for k, v in rows.items() if v.value is not None})
    ax.set_xlabel("expected discounted return")
    return f"Each estimate with its {level(confidence)} interval, and the behavior policy's value."


@_figure
def differences(
    ax: Any, plots: Any, rows: Mapping[str, Value], other: str, confidence: float
) -> str:
    color = plots.color("target")
    ax.figure.set_figheight(0.9 + 0.35 * len(rows))
    for place, row in enumerate(rows.values()):
        if row.interval:
            ax.plot(row.interval, [place] * 2, color=color, lw=3, solid_capstyle="butt")
            ax.plot(row.value, place, "o", color=color, mec="white", ms=9)
    ax.axvline(0, color=plots.color("behavior"), ls="--", lw=1)
    ax.set_yticks(range(len(rows)), [name[-40:] for name in rows], parse_math=False)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="← worse     difference per episode     better →")
    return (
        f"The difference from {other}, with its {level(confidence)} interval. At zero they are "
        "equal."
    )


def differences_in(table: pd.DataFrame, prefix: str = "") -> dict[str, Value]:
    """From a table of subgroups or of candidates. Only reliable rows go unmarked."""
    found = {}
    for label, row in table.iterrows():
        mark = "" if row.verdict == "reliable" else f" ({row.verdict})"
        ends = row.difference_low, row.difference_high
        found[f"{prefix}{label}{mark}"] = Value(row.difference, None if pd.isna(ends[0]) else ends)
    return found


@_figure
def effective_sizes(ax: Any, plots: Any, sizes: Sequence[float], least: float) -> str:
    ax.plot(sizes, color=plots.color("target"))
    ax.axhline(least, color=plots.color("behavior"), ls="--", lw=1)
    ax.set(xlabel="step", ylabel="effective sample size", yscale="symlog")
    ax.set_ylim(0, 2 * max(sizes[0], least))
    ax.locator_params(axis="x", integer=True)
    return (
        "How many episodes still count at each step, once they are reweighted to the policy. "
        "Below the dashed line, intervals from importance weights cannot be trusted."
    )


@_figure
def bounds(
    ax: Any, plots: Any, table: pd.DataFrame, breakdown: float, other: str, confidence: float
) -> str:
    rows, color = table.sort_values("odds"), plots.color("target")
    for end, alpha in ("_limit", 0.2), ("", 0.45):
        low, high = rows[f"difference_lower{end}"], rows[f"difference_upper{end}"]
        ax.fill_between(rows.odds, low, high, color=color, alpha=alpha, lw=0)
        ax.vlines(rows.odds, low, high, color=color, alpha=alpha, lw=2)
    ax.axhline(0, color=plots.color("behavior"), ls="--", lw=1)
    if 1 < breakdown <= rows.odds.max():
        ax.plot(breakdown, 0, "o", color=plots.color("truth"))
    ax.set(xscale="log", xlabel="odds ratio of the confounder", ylabel="difference per episode")
    ax.set_xticks(rows.odds, [f"{x:g}" for x in rows.odds])
    ax.minorticks_off()
    return (
        f"The bounds on the difference from {other} (dark), and their {level(confidence)} limits "
        "(light). A dot marks where a gain stops being shown. Between the marked odds ratios the "
        "edges are drawn straight."
    )
