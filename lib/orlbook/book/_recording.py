"""Recording results and claims from inside a chapter.

Each call shows rounded text, which nbval compares, and attaches the exact values as metadata.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import nbformat
import pandas as pd
from IPython.display import display

from orlbook._errors import InputError
from orlbook.book import _outputs
from orlbook.book._chapters import Chapter, find_book
from orlbook.book._parameters import resolve

if TYPE_CHECKING:
    import torch

# Set while nbval runs: each result is then compared with the one in the stored notebook.
CHECKING = "ORLBOOK_CHECK_STORED"
# Smaller numbers are rounding error, whose digits differ between processors.
_NEGLIGIBLE = 1e-10


@dataclass
class _Run:
    strict: bool = False
    full_size: bool = True
    stored: Mapping[str, float | None] | None = None
    claims: dict[str, bool | None] = field(default_factory=dict)


_run = _Run()


def setup(chapter: str, namespace: Mapping[str, Any]) -> "torch.device":
    """Begin a chapter: apply the theme, note its parameters, and return its device.

    Call it as `setup("01_mdp_basics", globals())` after the parameters cell.

    Args:
        chapter: The name of the chapter's file, without its suffix.
        namespace: The chapter's variables. `device` (by default `cpu`) and `full_size` (by default
            true) are read, and all are compared with the `default` and `paper` presets to decide
            whether `conclude` treats a false claim as an error.

    Returns:
        The device that the `device` parameter names, with `auto` resolved.

    Raises:
        InputError: The device is unknown or not available, or the chapter's parameters cell or one
            of those presets is malformed.
    """
    from orlbook import plots
    from orlbook.fitting import resolve_device

    global _run
    plots.use_theme()
    here = Chapter(find_book(), chapter)
    given = {**namespace, "device": str(namespace.get("device", "cpu"))}
    presets = (name for name in ("default", "paper") if here.preset(name).exists())
    strict = any(resolve([here], name, {})[0].items() <= given.items() for name in presets)
    _run = _Run(strict, given.get("full_size", True))
    if os.environ.get(CHECKING):
        _run.stored = _outputs.results_of(nbformat.read(here.stored, as_version=4))
    return resolve_device(given["device"])


def record(
    *, digits: int = 4, tolerance: float | None = None, show: bool = True, **results: Any
) -> None:
    """Show named results, and keep them for `results.csv`.

    A result is a number, a Series or a DataFrame; a table's cells are named `name/row/column`.

    Args:
        digits: Significant digits shown.
        tolerance: For neural results, which drift between processors: the distance from the stored
            value that passes. Tag the cell `nbval-ignore-output`. Others must agree to six digits.
        show: False keeps the numbers behind a figure without printing them.
        **results: The results, by name. NaN and infinite values are kept as missing, and a table's
            cells of text are shown but not kept.

    Raises:
        AssertionError: The stored notebook is being checked, and a result is not in it or differs
            from the one there.
    """
    values: dict[str, float | None] = {}
    for name, result in results.items():
        values |= _flatten(name, result)
    if _run.stored is not None:
        _compare(values, _run.stored, tolerance)
    content = (
        _render(results, digits) if show else {"text/plain": f"Recorded: {', '.join(results)}"}
    )
    _display(content, results=values, tolerance=tolerance)


def claim(
    statement: str,
    value: Any,
    *,
    above: Any = None,
    below: Any = None,
    needs_full_size: bool = False,
) -> None:
    """Record that `value` lies strictly above one threshold, below another, or both.

    A false claim is shown and the chapter goes on; `conclude` decides what follows. One that
    `needs_full_size` is skipped when the chapter's `full_size` parameter is false.

    Args:
        statement: The claim as a sentence. It also names the claim, so use it once in a chapter.
        value: What was measured: a number, or a tensor with one element. NaN makes the claim false.
        above: The number that `value` must exceed. None sets no lower limit.
        below: The number that `value` must stay under. None sets no upper limit.
        needs_full_size: Whether the claim is expected to hold only with the full amount of data and
            training.

    Raises:
        InputError: Neither `above` nor `below` is given.
    """
    limits = {">": above, "<": below}
    threshold = " and ".join(
        f"{sign} {float(limit):.4g}" for sign, limit in limits.items() if limit is not None
    )
    if not threshold:
        raise InputError("a claim needs a threshold: give above=, below= or both")
    value = float(value)
    held: bool | None = (above is None or value > float(above)) and (
        below is None or value < float(below)
    )
    if needs_full_size and not _run.full_size:
        held = None
    _run.claims[statement] = held
    outcome = {
        True: "Claim holds",
        False: "CLAIM IS FALSE",
        None: "Claim skipped (needs full size)",
    }
    text = f"{outcome[held]}: {statement}\n  measured {_format(value, 4)}, required {threshold}"
    row = {"claim": statement, "value": _finite(value), "threshold": threshold, "held": held}
    _display({"text/plain": text}, claim=row)


def conclude() -> None:
    """End a chapter. With the book's own default or paper parameters, a false claim is an error.

    With any others it is a finding, and the run succeeds.

    Raises:
        FalseClaimError: A claim was false with the `default` or `paper` parameters. It is an
            `AssertionError`, and its message lists the false claims.
    """
    outcomes = list(_run.claims.values())
    false = [statement for statement, held in _run.claims.items() if held is False]
    print(
        f"Claims: {outcomes.count(True)} held, {len(false)} false, {outcomes.count(None)} skipped."
    )
    if false and _run.strict:
        raise _outputs.FalseClaimError("; ".join(false))
    for statement in false:
        print(f"Finding: with these parameters it is false that: {statement}")


def _display(content: Mapping[str, str], **entry: Any) -> None:
    metadata = {_outputs.KEY: {"format_version": _outputs.FORMAT_VERSION, **entry}}
    display(dict(content), metadata=metadata, raw=True)


def _flatten(name: str, result: Any) -> dict[str, float | None]:
    if isinstance(result, pd.DataFrame):
        rows = (_flatten(f"{name}/{_label(key)}", row) for key, row in result.iterrows())
        return {key: value for row in rows for key, value in row.items()}
    if isinstance(result, pd.Series):
        cells = ((key, x) for key, x in result.items() if not isinstance(x, str))
        return {f"{name}/{_label(key)}": _finite(x) for key, x in cells}
    return {name: _finite(result)}


def _label(key: Any) -> str:
    return "/".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _format(value: Any, digits: int) -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(number := float(value)):
        return "–"
    if abs(number) < _NEGLIGIBLE:
        return "0"
    # Rounding twice keeps a value such as 0.03125 from falling either way on its last bit.
    number = float(f"{number:.10g}")
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e7 else f"{number:.{digits}g}"


def _render(results: Mapping[str, Any], digits: int) -> dict[str, str]:
    tables = {
        name: (x.to_frame(name) if isinstance(x, pd.Series) else x).map(_format, digits=digits)
        for name, x in results.items()
        if isinstance(x, pd.DataFrame | pd.Series)
    }
    scalars = {name: _format(x, digits) for name, x in results.items() if name not in tables}
    width = max(map(len, scalars), default=0)
    lines = "\n".join(f"{name:<{width}}  {text}" for name, text in scalars.items())
    if not tables:
        return {"text/plain": lines}
    html = "".join(table.to_html(border=0) for table in tables.values())
    return {
        "text/plain": "\n\n".join([*(t.to_string() for t in tables.values()), lines]).rstrip(),
        "text/html": html + (lines and f"<pre>{escape(lines)}</pre>"),
    }


def _compare(
    values: Mapping[str, float | None], stored: Mapping[str, float | None], tolerance: float | None
) -> None:
    for name, new in values.items():
        old = stored.get(name)
        if new is None or old is None:
            agree = name in stored and new is old
        else:
            agree = math.isclose(new, old, rel_tol=1e-6, abs_tol=tolerance or 10 * _NEGLIGIBLE)
        if not agree:
            raise AssertionError(f"{name} is {new}, but the stored notebook has {old}")
