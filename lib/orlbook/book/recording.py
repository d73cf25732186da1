"""A chapter as it runs: its results, its claims, and whether a false one should stop it."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import nbformat
import numpy as np
import pandas as pd
from IPython import get_ipython

import orlbook
from orlbook._utils.errors import InputError
from orlbook._utils.run_store import sources_hash
from orlbook.book import outputs
from orlbook.book.chapters import Chapter, code_of, find_book
from orlbook.book.parameters import resolve

if TYPE_CHECKING:
    import torch

# Set while nbval runs: each result is then compared with the one in the stored notebook.
CHECKING = "ORLBOOK_CHECK_STORED"
_OUTCOMES = {
    True: ("Claim holds", "✓", "held"),
    False: ("CLAIM IS FALSE", "✗ Not so in this run:", "false"),
    None: ("Claim skipped (needs full size)", "– Skipped at this size:", "skipped"),
}


@dataclass
class _Session:
    """`first` is a copy of the variables at the start, and `namespace` the variables themselves."""

    chapter: str = ""
    namespace: Mapping[str, Any] = field(default_factory=dict)
    first: Mapping[str, Any] = field(default_factory=dict)
    stored: Mapping[str, float | None] | None = None
    claims: dict[str, bool | None] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)

    def must_hold(self) -> bool:
        """Whether this is a check of the stored notebook, or a batch run of the book's own."""
        if self.stored is not None:
            return True
        try:
            return not _attended() and self._unchanged(Chapter(find_book(), self.chapter))
        except (InputError, OSError):  # no such chapter is at hand, so this is a reader's own
            return False

    def _unchanged(self, chapter: Chapter) -> bool:
        presets = (name for name in ("default", "paper") if chapter.preset(name).exists())
        if not any(resolve([chapter], x, {})[0].items() <= self.first.items() for x in presets):
            return False
        if (shell := get_ipython()) is None:
            return True
        ran = {source.strip() for source in shell.history_manager.input_hist_raw}
        return all(source.strip() in ran for source in code_of(chapter.read()) if source.strip())


_session = _Session()


def setup(chapter: str, namespace: Mapping[str, Any]) -> "torch.device":
    """Begin a chapter: apply the theme, note its parameters, and return its device.

    Call it as `setup("01_mdp_basics", globals())` after the parameters cell. It reads no file, so
    a notebook may be edited, renamed and moved.

    Args:
        chapter: The name that the chapter has in the book.
        namespace: The chapter's variables. `device` (by default `cpu`) and `full_size` (by default
            true) are read.

    Returns:
        The device that the `device` parameter names, with `auto` resolved.

    Raises:
        InputError: The device is unknown or not available.
    """
    from orlbook.fitting.devices import resolve_device
    from orlbook.plots.theme import use_theme

    global _session
    use_theme()
    device = str(namespace.get("device", "cpu"))
    _session = _Session(chapter, namespace, {**namespace, "device": device})
    if os.environ.get(CHECKING):
        _session.stored = outputs.results_of(nbformat.read(Chapter(find_book(), chapter).stored, 4))
    return resolve_device(device)


def _attended() -> bool:
    """Whether a person is there. Jupyter's front ends offer to answer `input`; runners do not."""
    if (shell := get_ipython()) is None:
        return False
    return not hasattr(shell, "kernel") or shell.get_parent()["content"].get("allow_stdin", False)


def record(
    caption: str | None = None,
    /,
    *,
    digits: int = 4,
    tolerance: float | None = None,
    show: bool = True,
    **results: Any,
) -> None:
    """Show named results, and keep them for `results.csv`.

    A result is a number, a Series or a DataFrame; a table's cells are named `name/row/column`.

    Args:
        caption: What the first result is, in place of its name.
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
        values |= (cells := _flatten(name, result))
        _session.results[name] = cells.get(name, cells)
    if (stored := _session.stored) is not None:
        _compare(values, stored, tolerance)
    content = outputs.rendered(results, digits, caption) if show else outputs.NOTHING
    outputs.show(content, results=values, tolerance=tolerance)


def claim(
    statement: str,
    value: Any,
    *,
    above: Any = None,
    below: Any = None,
    needs_full_size: bool = False,
) -> None:
    """Record that `value` lies strictly above one threshold, below another, or both.

    It is shown as one line, which opens. After a false one the chapter goes on, and `conclude`
    decides what follows. One that `needs_full_size` is skipped when `full_size` is false.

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
    if needs_full_size and not _session.namespace.get("full_size", True):
        held = None
    _judge(statement, value, threshold, held, outputs.evidence(value, threshold))


def agree(statement: str, ours: Any, theirs: Any, *, tolerance: float = 1e-8) -> None:
    """Claim that two ways of computing the same numbers agree. It checks code, or an identity.

    Args:
        statement: As for `claim`.
        ours: A number, an array or a tensor.
        theirs: Another, which broadcasts with it.
        tolerance: What every difference must stay under.
    """
    first, second = (np.asarray(x.tolist() if hasattr(x, "tolist") else x) for x in (ours, theirs))
    gap = float(np.abs(first.astype(float) - second).max())
    # The size of a rounding error differs between processors, so it is shown only if too large.
    found = f"under {tolerance:g}" if gap < tolerance else outputs.rounded(gap, 4)
    _judge(statement, gap, f"< {tolerance:g}", gap < tolerance, f"the largest difference: {found}")


def conclude() -> None:
    """End a chapter, and count its claims. A batch run also leaves its results for scrapbook.

    A false claim is a finding, and the run succeeds: at a live notebook, with other parameters, and
    with edited code.

    Raises:
        FalseClaimError: A claim was false under nbval, or in a batch run of the book's own chapter
            with its `default` or `paper` parameters. It is an `AssertionError`.
    """
    outcomes = list((claims := _session.claims).values())
    false = [statement for statement, held in claims.items() if held is False]
    print(
        f"Claims: {outcomes.count(True)} held, {len(false)} false, {outcomes.count(None)} skipped."
    )
    if get_ipython() and _session.stored is None and not _attended():
        made_by = {"version": orlbook.__version__, "sources_hash": sources_hash()}
        scraps = _session.results | {"orlbook": made_by | {"claims": claims}}
        for name in (name for name, data in scraps.items() if data is not None):
            outputs.glue(name, scraps[name])
    if false and _session.must_hold():
        raise outputs.FalseClaimError("; ".join(false))
    for statement in false:
        print(f"Finding: in this run it is false that: {statement}")


def _judge(statement: str, value: float, threshold: str, held: bool | None, evidence: str) -> None:
    _session.claims[statement] = held
    words, mark, kind = _OUTCOMES[held]
    names = {"class": f"orlbook-claim {kind}", "id": outputs.anchor_of(statement)}
    content = {
        "text/plain": f"{words}: {statement}\n  {evidence}",
        "text/html": outputs.folded(f"{mark} {statement}", escape(evidence), **names),
    }
    row = {"claim": statement, "value": _finite(value), "threshold": threshold, "held": held}
    outputs.show(content, claim=row)


def _flatten(name: str, result: Any) -> dict[str, float | None]:
    if isinstance(result, pd.Series | pd.DataFrame) and not result.index.is_unique:
        raise InputError(f"{name} has repeated labels, so its results would overwrite each other")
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
    return float(value) if not pd.isna(value) and math.isfinite(value) else None


def _compare(
    values: Mapping[str, float | None], stored: Mapping[str, float | None], tolerance: float | None
) -> None:
    for name, new in values.items():
        old = stored.get(name)
        if new is None or old is None:
            same = name in stored and new is old
        else:
            margin = tolerance or 10 * outputs.NEGLIGIBLE
            same = math.isclose(new, old, rel_tol=1e-6, abs_tol=margin)
        if not same:
            raise AssertionError(f"{name} is {new}, but the stored notebook has {old}")
