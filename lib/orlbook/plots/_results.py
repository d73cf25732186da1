"""Estimates with their uncertainty."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orlbook.plots._theme import color, style


def as_array(values: Any) -> np.ndarray:
    """A tensor on any device, or anything that NumPy takes."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def band(ax: Axes, x: Any, runs: Any, method: str, **line: Any) -> None:
    """The mean of `runs` [runs, len(x)], with a band of two standard errors on each side."""
    x, runs = as_array(x), as_array(runs)
    mean = runs.mean(0)
    (drawn,) = ax.plot(x, mean, **(style(method) | line))
    if len(runs) > 1:
        half = 2 * runs.std(0, ddof=1) / len(runs) ** 0.5
        ax.fill_between(x, mean - half, mean + half, color=drawn.get_color(), alpha=0.2, lw=0)


def intervals(
    ax: Axes,
    estimates: Mapping[str, tuple[float | None, tuple[float, float] | None]],
    *,
    truth: float | None = None,
) -> None:
    """One row per method: its value as a dot, and its interval, if it has one, as a bar."""
    for row, (method, (value, interval)) in enumerate(estimates.items()):
        if interval is not None:
            ax.plot(interval, [row, row], color=color(method), lw=3, solid_capstyle="butt")
        if value is not None:
            ax.plot(value, row, "o", color=color(method), markeredgecolor="white", markersize=9)
    if truth is not None:
        ax.axvline(truth, ls="--", lw=1, **style("truth"))
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.97))
    ax.set_yticks(range(len(estimates)), [style(method)["label"] for method in estimates])
    ax.set_ylim(len(estimates) - 0.5, -0.5)
