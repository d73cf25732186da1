"""Checking a reader's answer, and keeping the book's own out of sight."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

from IPython import get_ipython
from IPython.display import display
from IPython.utils.capture import capture_output

from orlbook._utils.errors import InputError, suggest
from orlbook.book.outputs import KEY, NOTHING, folded, show

_MARKS = {"right": "✓", "wrong": "✗", "not started": "○"}


def check(answer: Callable[..., Any], *, exercise: str | None = None, strict: bool = False) -> None:
    """Try your function on a few problems, and show whether it is right, or else a hint.

    Write it for torch or for NumPy. A starter that still raises `NotImplementedError` is reported
    as not started. Any other error in your function is raised as usual.

    Args:
        answer: Your function.
        exercise: The name of its starter. By default, the function's own name.
        strict: Raise unless it is right, which is how nbgrader marks a cell.

    Raises:
        InputError: No exercise has that name.
        AssertionError: With `strict`, the answer is not right.
    """
    from orlbook.book.exercises import EXERCISES

    name = exercise or getattr(answer, "__name__", "")
    if name not in EXERCISES:
        advice = "If you renamed the starter, pass its name as exercise=."
        raise InputError(f"there is no exercise {name!r}. {suggest(name, EXERCISES)} {advice}")
    outcome, words = EXERCISES[name].judge(answer)
    text = f"{_MARKS[outcome]} {name}: {words}"
    content = {"text/plain": text, "text/html": f'<p class="orlbook-check">{escape(text)}</p>'}
    show(content, check={"name": name, "outcome": outcome})
    if strict and outcome != "right":
        raise AssertionError(text)


@contextmanager
def solution() -> Iterator[None]:
    """Run a block whose output is folded away, and which replaces none of the reader's variables.

    Yields:
        Nothing.
    """
    if (shell := get_ipython()) is None:
        yield
        return
    before = dict(shell.user_ns)
    try:
        with capture_output(stderr=False) as captured:
            yield
    finally:
        shell.user_ns.update(before)
    bundles = [{"text/plain": captured.stdout}, *(x.data for x in captured.outputs)]
    notes = [{}, *(x.metadata or {} for x in captured.outputs)]
    html = folded("What the solution gives", "".join(map(_as_html, bundles, notes)))
    text = "\n".join(filter(None, (bundle.get("text/plain") for bundle in bundles)))
    display({"text/html": html, "text/plain": text}, raw=True)
    for output in captured.outputs:
        if entry := (output.metadata or {}).get(KEY):
            show(NOTHING, **entry)


def _as_html(bundle: Mapping[str, Any], metadata: Mapping[str, Any]) -> str:
    if "text/html" in bundle:
        return str(bundle["text/html"])
    text = escape(bundle.get("text/plain", ""))
    if picture := bundle.get("image/png"):
        encoded = picture if isinstance(picture, str) else b64encode(picture).decode()
        alt = escape(metadata.get("image/png", {}).get("alt", "")) or text
        return f'<img alt="{alt}" src="data:image/png;base64,{encoded}">'
    return text and f"<pre>{text}</pre>"
