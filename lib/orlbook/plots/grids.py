"""Gridworlds. Cells are numbered by rows from the top left; actions are up, right, down, left."""

from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from orlbook.plots.results import as_array
from orlbook.plots.theme import style

_ARROWS = np.array(list("↑→↓←"))


def grid_values(
    ax: Axes, values: Any, *, actions: Any = None, limits: tuple[float, float] | None = None
) -> None:
    """A heat map of a gridworld, with each cell's number and, if asked, its arrows.

    Args:
        ax: The matplotlib axes to draw on.
        values: [rows, columns], a tensor or an array. They are printed to one decimal place.
        actions: [cells, 4], such as a policy. Each positive entry adds an arrow: up, right, down or
            left. None adds no arrows.
        limits: The values at the two ends of the color scale. None uses the least and the largest.
    """
    values = as_array(values)
    text = np.array([f"{value:.1f}" for value in values.flat], dtype=object)
    if actions is not None:
        text += ["\n" + "".join(_ARROWS[marked > 0]) for marked in as_array(actions)]
    sns.heatmap(
        values,
        annot=text.reshape(values.shape),
        fmt="",
        cmap="viridis",
        vmin=limits and limits[0],
        vmax=limits and limits[1],
        cbar=False,
        square=True,
        linewidths=1,
        xticklabels=False,
        yticklabels=False,
        ax=ax,
    )


def cliff_path(ax: Axes, states: Any, method: str, *, offset: float = 0.0, **line: Any) -> None:
    """A walk over the 4 x 12 cliff, shifted by `offset` so that several can be told apart.

    Args:
        ax: The matplotlib axes to draw on. The grid is added only if they hold no patches yet.
        states: The cells visited, in order, numbered from 0 to 47 by rows from the top left.
        method: The name that gives the line its color and label, as in `style`.
        offset: The shift to the right and down, in cells.
        **line: Passed to `ax.plot`. They override the method's color and label.

    Raises:
        InputError: No color is assigned to `method`.
    """
    if not ax.patches:
        for row, column in np.ndindex(4, 12):
            face = "0.75" if row == 3 and 0 < column < 11 else "white"
            ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fc=face, ec="0.85"))
        for column, text in (0, "start"), (5.5, "the cliff"), (11, "goal"):
            ax.text(column, 3.3, text, ha="center", va="center", fontsize=9)
        ax.set(xlim=(-0.6, 11.6), ylim=(3.6, -0.6), aspect="equal")
        ax.set_axis_off()
    rows, columns = np.divmod(as_array(states), 12)
    ax.plot(columns + offset, rows + offset, marker="o", **(style(method) | line))
