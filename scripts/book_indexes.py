"""The pages of the HTML book that are drawn from the chapters and the library, as Markdown."""

import inspect
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import nbformat
from docutils.nodes import make_id

from orlbook.book._chapters import Chapter
from orlbook.book._outputs import claims_of
from orlbook.book._recording import _format

PACKAGES = ("mdp", "logs", "policies", "fitting", "tasks", "tasks.control", "ope", "shift")
PACKAGES += ("learners", "model_based", "linear", "plots", "book")


def claims_index(chapters: Sequence[Chapter]) -> str:
    lines = [
        "# Index of claims\n",
        "Each is measured by the section that it links to, with the default preset.",
    ]
    for chapter in chapters:
        lines += [f"\n## {int(chapter.name[:2])}. {chapter.title}\n"]
        lines += ["| Claim | Checked in | Measured | Required |", "|---|---|---|---|"]
        section = chapter.title
        for cell in nbformat.read(chapter.stored, as_version=4).cells:
            if cell.cell_type == "markdown":
                section = [section, *re.findall(r"^#+ ([^$\n]+)$", cell.source, re.MULTILINE)][-1]
            link = f'<a href="notebooks/{chapter.name}.html#{make_id(section)}">{section}</a>'
            for row in claims_of(nbformat.NotebookNode(cells=[cell])):
                statement = re.sub(r"([|*_<>\[\]])", r"\\\1", row["claim"])
                cells = statement, link, _format(row["value"], 3), f"`{row['threshold']}`"
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def bibliography(chapters: Sequence[Chapter]) -> str:
    """Each work once, without the remarks that follow `Note:` in a chapter."""
    works: dict[tuple[str, ...], tuple[str, list[str]]] = {}
    for chapter in chapters:
        references = chapter.read().cells[-2].source.partition("## References")[2]
        for entry in re.split(r"^- ", references, flags=re.MULTILINE)[1:]:
            text = " ".join(entry.split()).partition(" Note: ")[0]
            key = re.findall(r"^(\S+?),? .*?\((\d{4})\)\. \W*(\w+\W+\w+)", text.lower())[0]
            link = f"[{int(chapter.name[:2])}](notebooks/{chapter.name}.ipynb)"
            works.setdefault(key, (text, []))[1].append(link)
    entries = (f"- {text} [{', '.join(links)}]" for _, (text, links) in sorted(works.items()))
    return "\n".join(
        ["# Bibliography\n\nThe numbers are the chapters that cite each work.\n", *entries]
    )


def api_pages() -> dict[str, str]:
    names = ["orlbook", *(f"orlbook.{name}" for name in PACKAGES)]
    pages = {"api": "\n".join(["# API reference\n\n```{toctree}\n:maxdepth: 1", *names, "```"])}
    for name in names:
        module = import_module(name)
        parts = [f"# {name}", _verbatim(inspect.getdoc(module))]
        for public in module.__all__:
            parts += [f"## `{public}`", *_describe(public, getattr(module, public))]
        pages[name] = "\n\n".join(parts)
    return pages


def _describe(name: str, item: Any) -> Iterator[str]:
    yield f"```{{code-block}} python\n:class: signature\n{name}{_signature(item)}\n```"
    yield _verbatim(inspect.getdoc(item))
    for member, value in vars(item).items() if inspect.isclass(item) else ():
        if not member.startswith("_") and hasattr(value, "__get__"):
            yield from _describe(f"{name}.{member}", getattr(item, member))


def _signature(item: Any) -> str:
    """Names and defaults. The docstrings give types and shapes."""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return ""
    public = (p for p in inspect.signature(item).parameters.values() if p.name[0] != "_")
    kept = [p.replace(annotation=p.empty) for p in public if p.name != "self"]
    return str(inspect.Signature(kept))


def _verbatim(text: str | None) -> str:
    """Docstrings lay out their formulas by hand."""
    return f"```{{code-block}} text\n:class: docstring\n{text}\n```" if text else ""
