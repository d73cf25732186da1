"""The figures of a report page, each as its caption and a PNG in base 64."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from orlbook.evaluation.text import Value
from orlbook.evaluation.verdict import MIN_ESS

_Drawn = tuple[str, str]


def estimates(rows: Mapping[str, Value], level: str) -> _Drawn:
    def draw(ax: Any, plots: Any) -> None:
        plots.intervals(
            ax, {k: (v.value, v.interval) for k, v in rows.items() if v.value is not None}
        )
        ax.set_xlabel("expected discounted return")

    return f"Each estimate with its {level} interval, and the logged policy's own value.", _png(
        draw
    )


def differences(rows: Mapping[str, Value], other: str, level: str) -> _Drawn:
    def draw(ax: Any, plots: Any) -> None:
        for place, row in enumerate(rows.values()):
            if row.interval:
                ax.plot(
                    row.interval,
                    [place] * 2,
                    color=plots.color("target"),
                    lw=3,
                    solid_capstyle="butt",
                )
                ax.plot(row.value, place, "o", color=plots.color("target"), mec="white", ms=9)
        ax.axvline(0, color=plots.color("behavior"), ls="--", lw=1)
        ax.set_yticks(range(len(rows)), [name[-40:] for name in rows], parse_math=False)
        ax.set(
            ylim=(len(rows) - 0.5, -0.5), xlabel="← worse     difference per episode     better →"
        )

    caption = f"The difference from {other}, with its {level} interval. At zero they are equal."
    return caption, _png(draw, height=0.9 + 0.35 * len(rows))


def differences_in(table: pd.DataFrame, prefix: str = "") -> dict[str, Value]:
    """From a table of subgroups or of candidates. Only reliable rows go unmarked."""
    found = {}
    for label, row in table.iterrows():
        mark = "" if row.verdict == "reliable" else f" ({row.verdict})"
        interval = (
            None if pd.isna(row.difference_low) else (row.difference_low, row.difference_high)
        )
        found[f"{prefix}{label}{mark}"] = Value(row.difference, interval)
    return found


def effective_sizes(sizes: Sequence[float]) -> _Drawn:
    def draw(ax: Any, plots: Any) -> None:
        ax.plot(sizes, color=plots.color("target"))
        ax.axhline(MIN_ESS, color=plots.color("behavior"), ls="--", lw=1)
        ax.set(xlabel="step", ylabel="effective sample size", yscale="symlog")
        ax.set_ylim(0, 2 * max(sizes[0], MIN_ESS))
        ax.locator_params(axis="x", integer=True)

    caption = (
        "How many episodes still count at each step, once they are reweighted to the policy. "
        "Below the dashed line, intervals from importance weights cannot be trusted."
    )
    return caption, _png(draw)


def bounds(table: pd.DataFrame, breakdown: float, other: str, level: str) -> _Drawn:
    def draw(ax: Any, plots: Any) -> None:
        rows, color = table.sort_values("odds"), plots.color("target")
        for end, alpha in ("_limit", 0.2), ("", 0.45):
            low, high = rows[f"difference_lower{end}"], rows[f"difference_upper{end}"]
            ax.fill_between(rows.odds, low, high, color=color, alpha=alpha, lw=0)
            ax.vlines(rows.odds, low, high, color=color, alpha=alpha, lw=2)
        ax.axhline(0, color=plots.color("behavior"), ls="--", lw=1)
        if 1 < breakdown <= rows.odds.max():
            ax.plot(breakdown, 0, "o", color=plots.color("truth"))
        ax.set(xscale="log", ylabel="difference per episode")
        ax.set_xticks(rows.odds, [f"{x:g}" for x in rows.odds])
        ax.set_xlabel("factor by which a hidden cause may move the odds")
        ax.minorticks_off()

    caption = (
        f"The range of the difference from {other} (dark), and its {level} limits (light). A dot "
        "marks where a gain stops being shown. Between the marked factors the edges are drawn "
        "straight."
    )
    return caption, _png(draw)


def _png(draw: Callable[[Any, Any], None], *, height: float = 3.2) -> str:
    """The caller's matplotlib settings are kept."""
    import matplotlib
    from matplotlib.figure import Figure

    from orlbook import plots
    from orlbook.plots.theme import RC

    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's table has the label in full
        figure, png = Figure(figsize=(7, height)), io.BytesIO()
        draw(figure.subplots(), plots)
        figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode()
