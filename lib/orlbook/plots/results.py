"""Estimates with their uncertainty."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orlbook.plots.theme import any_style, style


def as_array(values: Any) -> np.ndarray:
    """A tensor on any device, or anything that NumPy takes."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def band(ax: Axes, x: Any, runs: Any, method: Any, **line: Any) -> None:
    """Draw the mean of several runs, with a band of two standard errors on each side.

    Args:
        ax: Where to draw.
        x: [n] positions.
        runs: [runs, n] values.
        method: Any name, or an `Estimator` or a `Learner`. It gives the color and the label.
        line: Options of `ax.plot`, which take precedence.
    """
    x, runs = as_array(x), as_array(runs)
    mean = runs.mean(0)
    (drawn,) = ax.plot(x, mean, **(any_style(method) | line))
    if len(runs) > 1:
        half = 2 * runs.std(0, ddof=1) / len(runs) ** 0.5
        ax.fill_between(x, mean - half, mean + half, color=drawn.get_color(), alpha=0.2, lw=0)


def intervals(
    ax: Axes,
    estimates: Mapping[Any, tuple[float | None, tuple[float, float] | None]],
    *,
    truth: float | None = None,
) -> None:
    """One row per method: its value as a dot, and its interval, if it has one, as a bar.

    Args:
        ax: Where to draw.
        estimates: For any names, a value and an interval. Either may be None.
        truth: Where to draw a dashed line.
    """
    styles = [any_style(method) for method in estimates]
    for row, (value, interval) in enumerate(estimates.values()):
        color = styles[row]["color"]
        if interval is not None:
            ax.plot(interval, [row, row], color=color, lw=3, solid_capstyle="butt")
        if value is not None:
            ax.plot(value, row, "o", color=color, markeredgecolor="white", markersize=9)
    if truth is not None:
        ax.axvline(truth, ls="--", lw=1, **style("truth"))
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.97))
    ax.set_yticks(range(len(estimates)), [own["label"] for own in styles])
    ax.set_ylim(len(estimates) - 0.5, -0.5)
