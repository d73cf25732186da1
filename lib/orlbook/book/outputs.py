"""A chapter's outputs, shown and read back: plain text for nbval, and exact values as metadata."""

import math
import re
import zlib
from collections.abc import Mapping
from html import escape
from os import PathLike
from typing import Any

import nbformat
import pandas as pd
from IPython.display import display
from nbformat import NotebookNode

from orlbook._utils.errors import InputError

KEY = "orlbook"
FORMAT_VERSION = 1
SCRAP = "application/scrapbook.scrap.json+json"
# Smaller numbers are rounding error, whose digits differ between processors.
NEGLIGIBLE = 1e-10
# A bundle with no type that JupyterLab knows would be shown as an error.
NOTHING = {"text/plain": "", "text/html": ""}


class FalseClaimError(AssertionError):
    """A chapter ran to its end, with the book's own parameters, and a claim did not hold."""


def show(content: Mapping[str, Any], **entry: Any) -> None:
    display(dict(content), metadata={KEY: {"format_version": FORMAT_VERSION, **entry}}, raw=True)


def glue(name: str, data: Any) -> None:
    """As scrapbook's function of that name does."""
    scrap = {"name": name, "data": data, "encoder": "json", "version": 1}
    metadata = {"scrapbook": {"name": name, "data": True, "display": False}}
    display(NOTHING | {SCRAP: scrap}, metadata=metadata, raw=True)


def remark(text: str) -> None:
    """Show a paragraph that is true of some runs only, from under an `if`.

    Args:
        text: Markdown. Its lines are joined.
    """
    text = " ".join(text.split())
    display({"text/markdown": text, "text/plain": text}, raw=True)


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


def evidence(value: float | None, threshold: str) -> str:
    """With as many digits as tell the value from its thresholds."""
    limits, digits = {float(x) for x in threshold.split()[1::3]} - {value}, 4
    while value is not None and digits < 10 and float(f"{value:.{digits}g}") in limits:
        digits += 1
    return f"measured {rounded(value, digits)}, required {threshold}"


def rendered(results: Mapping[str, Any], digits: int, caption: str | None) -> dict[str, str]:
    """The HTML has each name in words, or the caption for the first."""
    labels = {name: _in_words(name) for name in results}
    labels |= dict.fromkeys([*results][:1], caption) if caption else {}
    tables = {
        name: (x.to_frame(name) if isinstance(x, pd.Series) else x).map(rounded, digits=digits)
        for name, x in results.items()
        if isinstance(x, pd.DataFrame | pd.Series)
    }
    scalars = {name: rounded(x, digits) for name, x in results.items() if name not in tables}
    width = max(map(len, scalars), default=0)
    lines = "\n".join(f"{name:<{width}}  {text}" for name, text in scalars.items())
    html = [
        table.to_html(border=0, header=not isinstance(results[name], pd.Series)).replace(
            ">", f"><caption>{escape(labels[name])}</caption>", 1
        )
        for name, table in tables.items()
    ]
    said = (f"{escape(labels[name])}: <b>{escape(text)}</b>" for name, text in scalars.items())
    html += [f'<p class="orlbook-results">{"<br>".join(said)}</p>'] * bool(scalars)
    return {
        "text/plain": "\n\n".join([*(t.to_string() for t in tables.values()), lines]).rstrip(),
        "text/html": "".join(html),
    }


def _in_words(name: str) -> str:
    return name[0].upper() + re.sub(r"(?<=\d)_(?=\d)", ".", name[1:]).replace("_", " ")


def read_results(path: str | PathLike[str]) -> dict[str, float | None]:
    """What an executed chapter recorded, whether papermill, `orlbook run` or Jupyter ran it.

    Args:
        path: Its `.ipynb`.

    Returns:
        The numbers by name, as in `results.csv`. A table's cells are named `name/row/column`.

    Raises:
        InputError: If the file is not a notebook.
    """
    try:
        return results_of(nbformat.read(path, 4))
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path} cannot be read as a notebook: {error}") from error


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
