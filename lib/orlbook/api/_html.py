"""A report as HTML. The template escapes everything, so users' text stays text."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jinja2

from orlbook.api._text import Value
from orlbook.api._verdict import MIN_ESS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("orlbook.api", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def figures(
    rows: Mapping[str, Value], ess_by_step: Sequence[float], *, level: str
) -> list[tuple[str, str]]:
    """Each figure's caption and its PNG in base 64. The caller's matplotlib settings are kept."""
    import matplotlib
    from matplotlib.figure import Figure

    from orlbook.plots import RC

    drawings, drawn = [partial(_estimates, rows, level)], []
    if len(ess_by_step) > 1:
        drawings.append(partial(_effective_size, ess_by_step))
    for draw in drawings:
        with matplotlib.rc_context(RC):
            figure, png = Figure(figsize=(7, 3.2)), io.BytesIO()
            caption = draw(figure.subplots())
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
        drawn.append((caption, base64.b64encode(png.getvalue()).decode()))
    return drawn


def _estimates(rows: Mapping[str, Value], level: str, ax: "Axes") -> str:
    from orlbook import plots

    plots.intervals(ax, {k: (v.value, v.interval) for k, v in rows.items() if v.value is not None})
    ax.set_xlabel("expected discounted return")
    return f"Each estimate with its {level} interval, and the logged policy's own value."


def _effective_size(sizes: Sequence[float], ax: "Axes") -> str:
    from orlbook import plots

    ax.plot(sizes, color=plots.color("target"))
    ax.axhline(MIN_ESS, color=plots.color("behavior"), ls="--", lw=1)
    ax.set(xlabel="step", ylabel="effective sample size", yscale="symlog")
    ax.set_ylim(0, 2 * max(sizes[0], MIN_ESS))
    ax.locator_params(axis="x", integer=True)
    return (
        "How many episodes still count at each step, once they are reweighted to the policy. "
        "Below the dashed line, intervals from importance weights cannot be trusted."
    )
