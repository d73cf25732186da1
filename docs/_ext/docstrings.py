"""Docstrings as reStructuredText. They are written to be read in the source, formulas included."""

import inspect
import re
from dataclasses import fields
from typing import Any

from sphinx.application import Sphinx

from orlbook.learners import Settings

# Outside backticks these are mathematics, as in |r| and d_0, and no markup.
_MARKUP = re.compile(r"(``.*?``|`[^`]*`)|([|*]|_(?![a-zA-Z0-9_]))")
_SECTION = re.compile(r"[A-Z][a-z]+:")
_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def mark_up(app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    """An indented paragraph before the first section is a formula, and is shown as it is."""
    marked, section, verbatim = [], "", False
    for previous, line in zip(["", *lines], lines, strict=False):
        section = line if _SECTION.fullmatch(line) else section
        if line and not previous:
            begins = not section and line.startswith(" ")
            marked += [".. code-block:: text", ""] if begins and not verbatim else []
            verbatim = begins
        as_it_is = verbatim or section.startswith("Example")
        marked.append(line if as_it_is else _MARKUP.sub(lambda x: x[1] or f"\\{x[2]}", line))
    lines[:] = marked


def list_settings(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]
) -> None:
    """A learner lists the settings that it inherits from another learner too."""
    if what != "class" or thing is Settings or not issubclass(thing, Settings):
        return
    docs = (inspect.cleandoc(kind.__doc__ or "") for kind in reversed(thing.__mro__))
    meanings = {name: text for doc in docs for name, text in _ENTRY.findall(doc)}
    own = inspect.cleandoc(thing.__doc__ or "").partition("Attributes:")[0]
    names = [x.name for x in fields(thing)][len(fields(Settings)) :]
    entries = [f"    {name}: {meanings.get(name)}" for name in names]
    summary = "" if own.startswith(f"{thing.__name__}(") else own
    lines[:] = "\n".join(
        [summary.rstrip(), "", "Attributes:" * bool(entries), *entries, ""]
    ).splitlines()


def setup(app: Sphinx) -> None:
    """Both run before napoleon."""
    app.connect("autodoc-process-docstring", list_settings, priority=300)
    app.connect("autodoc-process-docstring", mark_up, priority=400)
