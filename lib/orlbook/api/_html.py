"""A report as HTML. The template escapes everything, so users' text stays text."""

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jinja2

from orlbook.api._verdict import MIN_ESS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from orlbook.api._report import Report

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("orlbook.api", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fragment(report: "Report") -> str:
    return _render("report.html", report)


def page(report: "Report") -> str:
    return _render("page.html", report, figures=list(_figures(report)))


def _render(template: str, report: "Report", **more: Any) -> str:
    return _TEMPLATES.get_template(template).render(
        report=report,
        summary=report._summary(),
        estimand=report._estimand(),
        rows=report._rows(),
        checks=report._checks(),
        level=report._level,
        **more,
    )


def _figures(report: "Report") -> Iterator[tuple[str, str]]:
    """Each figure's caption and its PNG in base 64. The caller's matplotlib settings are kept."""
    import matplotlib
    from matplotlib.figure import Figure

    from orlbook.plots import RC

    drawings = [_estimates, _effective_size] if len(report._ess_by_step) > 1 else [_estimates]
    for draw in drawings:
        with matplotlib.rc_context(RC):
            figure, png = Figure(figsize=(7, 3.2)), io.BytesIO()
            caption = draw(figure.subplots(), report)
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
        yield caption, base64.b64encode(png.getvalue()).decode()


def _estimates(ax: "Axes", report: "Report") -> str:
    from orlbook import plots

    rows = {**report.estimates, "behavior": report.behavior}
    plots.intervals(ax, {k: (v.value, v.interval) for k, v in rows.items() if v.value is not None})
    ax.set_xlabel("expected discounted return")
    return f"Each estimate with its {report._level} interval, and the logged policy's own value."


def _effective_size(ax: "Axes", report: "Report") -> str:
    from orlbook import plots

    ax.plot(report._ess_by_step, color=plots.color("target"))
    ax.axhline(MIN_ESS, color=plots.color("behavior"), ls="--", lw=1)
    ax.set(xlabel="step", ylabel="effective sample size", yscale="symlog")
    ax.set_ylim(0, 2 * max(report._ess_by_step[0], MIN_ESS))
    ax.locator_params(axis="x", integer=True)
    return (
        "How many episodes still count at each step, once they are reweighted to the policy. "
        "Below the dashed line, intervals from importance weights cannot be trusted."
    )
