"""Drawn figures: boxes and arrows on a unit square."""

from typing import Literal

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from orlbook.plots.theme import color

_Point = tuple[float, float]


def agent_loop(ax: Axes) -> None:
    """The agent acts; the environment answers with a reward and the next state.

    Args:
        ax: The matplotlib axes to draw on.
    """
    _canvas(ax)
    _box(ax, (0.18, 0.5), "agent\n$\\pi(a \\mid s)$", color("target"))
    _box(ax, (0.78, 0.5), "environment\n$P(s' \\mid s, a),\\ r(s, a)$", color("dm"))
    _arrow(ax, (0.24, 0.7), (0.72, 0.7), bend=-0.18)
    _arrow(ax, (0.72, 0.3), (0.24, 0.3), bend=-0.18)
    ax.text(0.48, 0.92, "action $a_t$", ha="center", va="center")
    ax.text(0.48, 0.07, "reward $r_t$, next state $s_{t+1}$", ha="center", va="center")


def data_regime(ax: Axes, regime: Literal["on-policy", "off-policy", "offline"]) -> None:
    """Who writes the data, how long they are kept, and whether the learner gets to act.

    Args:
        ax: The matplotlib axes to draw on.
        regime: `on-policy`, `off-policy` or `offline`. It is also the title.

    Raises:
        KeyError: `regime` is none of those.
    """
    actor, data = {
        "on-policy": ("the current policy\nacts", "fresh data,\nused once"),
        "off-policy": ("an exploring policy\nacts", "a growing buffer,\nreused"),
        "offline": ("someone else acted,\nin the past", "a fixed log"),
    }[regime]
    _canvas(ax)
    ax.set_title(regime, loc="center", weight="bold")
    _box(ax, (0.45, 0.86), actor, color("behavior" if regime == "offline" else "target"))
    _box(ax, (0.45, 0.48), data, color("is"))
    _box(ax, (0.45, 0.1), "learn a policy", color("target"))
    _arrow(ax, (0.45, 0.74), (0.45, 0.6))
    _arrow(ax, (0.45, 0.36), (0.45, 0.19))
    if regime != "offline":
        _arrow(ax, (0.74, 0.1), (0.82, 0.82), bend=0.3)


def method_map(ax: Axes) -> None:
    """The three families of off-policy estimators.

    Args:
        ax: The matplotlib axes to draw on.
    """
    _canvas(ax)
    _box(ax, (0.5, 0.9), "a log, and a target policy", color("behavior"))
    _box(
        ax, (0.19, 0.53), "direct: predict the returns\nfitted model, FQE\nrisk: bias", color("dm")
    )
    reweight = "reweight the logged returns\nIS, WIS, PDIS, PDWIS\nrisk: variance"
    _box(ax, (0.81, 0.53), reweight, color("is"))
    hybrid = "hybrid: predict, then reweight the errors\nDR, WDR, MRDR, MAGIC"
    _box(ax, (0.5, 0.11), hybrid, color("wdr"))
    for side in -1, 1:
        _arrow(ax, (0.5 + side * 0.12, 0.82), (0.5 + side * 0.24, 0.69))
        _arrow(ax, (0.5 + side * 0.24, 0.37), (0.5 + side * 0.14, 0.24))


def _canvas(ax: Axes) -> None:
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_axis_off()


def _box(ax: Axes, center: _Point, text: str, edge: str) -> None:
    frame = {"boxstyle": "round,pad=0.5", "fc": to_rgba(edge, 0.12), "ec": edge, "lw": 1.5}
    ax.text(*center, text, ha="center", va="center", bbox=frame)


def _arrow(ax: Axes, start: _Point, end: _Point, bend: float = 0.0) -> None:
    look = {"arrowstyle": "-|>", "color": "0.25", "lw": 1.5, "connectionstyle": f"arc3,rad={bend}"}
    ax.annotate("", end, start, arrowprops=look)
