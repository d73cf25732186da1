"""A chapter's outputs, shown and read back: plain text for nbval, and exact values as metadata."""

import math
import zlib
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd
from IPython.display import display
from nbformat import NotebookNode

KEY = "orlbook"
FORMAT_VERSION = 1
# Smaller numbers are rounding error, whose digits differ between processors.
NEGLIGIBLE = 1e-10
# A bundle with no type that JupyterLab knows would be shown as an error.
NOTHING = {"text/plain": "", "text/html": ""}


class FalseClaimError(AssertionError):
    """A chapter ran to its end, with the book's own parameters, and a claim did not hold."""


def show(content: Mapping[str, Any], **entry: Any) -> None:
    display(dict(content), metadata={KEY: {"format_version": FORMAT_VERSION, **entry}}, raw=True)


def folded(summary: str, body: str, **attributes: str) -> str:
    """One line of text that opens to show the HTML `body`."""
    written = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    return f"<details{written}><summary>{escape(summary)}</summary>{body}</details>"


def rounded(value: Any, digits: int) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or math.isnan(number := float(value)):
        return "–"
    if abs(number) < NEGLIGIBLE:
        return "0"
    # Rounding twice keeps a value such as 0.03125 from falling either way on its last bit.
    number = float(f"{number:.10g}")
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e7 else f"{number:.{digits}g}"


def rendered(results: Mapping[str, Any], digits: int) -> dict[str, str]:
    tables = {
        name: (x.to_frame(name) if isinstance(x, pd.Series) else x).map(rounded, digits=digits)
        for name, x in results.items()
        if isinstance(x, pd.DataFrame | pd.Series)
    }
    scalars = {name: rounded(x, digits) for name, x in results.items() if name not in tables}
    width = max(map(len, scalars), default=0)
    lines = "\n".join(f"{name:<{width}}  {text}" for name, text in scalars.items())
    if not tables:
        return {"text/plain": lines}
    html = "".join(table.to_html(border=0) for table in tables.values())
    return {
        "text/plain": "\n\n".join([*(t.to_string() for t in tables.values()), lines]).rstrip(),
        "text/html": html + (lines and f"<pre>{escape(lines)}</pre>"),
    }


def results_of(notebook: NotebookNode) -> dict[str, float | None]:
    """Of a name that was recorded more than once, the last value."""
    recorded = (x for cell in notebook.cells for x in entries_of(cell, "results"))
    return {name: value for results in recorded for name, value in results.items()}


def claims_of(notebook: NotebookNode) -> list[dict[str, Any]]:
    """Each has `claim`, `value`, `threshold`, and `held`, which is None if it was skipped."""
    return [claim for cell in notebook.cells for claim in entries_of(cell, "claim")]


def anchor_of(statement: str) -> str:
    """The id of a claim in a page."""
    return f"claim-{zlib.crc32(statement.encode()):08x}"


def entries_of(cell: NotebookNode, kind: str) -> list[dict[str, Any]]:
    """What the cell's outputs say of each `claim`, `figure`, `check` or set of `results`."""
    entries = (output.get("metadata", {}).get(KEY, {}) for output in cell.get("outputs", ()))
    return [entry[kind] for entry in entries if kind in entry]
