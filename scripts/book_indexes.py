"""The pages of the HTML book that are drawn from the chapters, as Markdown."""

import re
from collections.abc import Mapping, Sequence
from html import escape

import nbformat

from orlbook.book.chapters import Chapter
from orlbook.book.outputs import anchor_of, claims_of, evidence


def claims_index(chapters: Sequence[Chapter]) -> str:
    lines = [
        "# Index of claims\n",
        "Each links to the cell that measures it. The numbers are those of the default preset.",
    ]
    for chapter in chapters:
        lines += [f"\n## {_numbered(chapter)}\n"]
        for row in claims_of(nbformat.read(chapter.stored, as_version=4)):
            place = f"notebooks/{chapter.name}.html#{anchor_of(row['claim'])}"
            found = evidence(row["value"], row["threshold"])
            link = f'<a href="{place}">{escape(row["claim"])}</a>'
            lines.append(f'<p class="indexed-claim">{link}<small>{escape(found)}</small></p>')
    return "\n".join(lines)


def with_citers(bibliography: str, chapters: Sequence[Chapter]) -> str:
    """Each work is followed by the chapters that cite it."""
    texts = {chapter: chapter.source.read_text(encoding="utf-8") for chapter in chapters}

    def extended(entry: re.Match[str]) -> str:
        citing = (x for x, text in texts.items() if f"(bibliography.md#{entry[1]})" in text)
        links = ", ".join(f"[{int(x.name[:2])}]({x.name}.ipynb)" for x in citing)
        return f"{entry[0]} Cited in {links}."

    return re.sub(r'^- <a id="(\w+)">.*(?:\n  .*)*', extended, bibliography, flags=re.MULTILINE)


def contents(parts: Mapping[str, Sequence[Chapter]], readme: str) -> str:
    """The parts, with the question that the README gives each chapter."""
    asks = dict(re.findall(r"\(notebooks/(\w+)\.ipynb\) \| (.*) \|$", readme, re.MULTILINE))
    lines = []
    for part, chapters in parts.items():
        lines += [f"\n### {part}\n"]
        lines += [f"- [{_numbered(x)}](notebooks/{x.name}.ipynb). {asks[x.name]}" for x in chapters]
    return "\n".join(lines)


def prerequisites(chapters: Sequence[Chapter]) -> str:
    """An SVG, with an arc to each chapter from those that its "Needs" paragraph links to."""
    heights, shapes = {x.name: 20 + 34 * i for i, x in enumerate(chapters)}, []
    for chapter in chapters:
        y, opening = heights[chapter.name], chapter.read().cells[0].source
        needed = re.findall(r"\((\w+)\.ipynb\)", opening.partition("**Needs:**")[2])
        for above in map(heights.get, needed):
            bend = 70 - 14 - (y - above) / 4
            shapes.append(f'<path d="M70 {above} C{bend} {above} {bend} {y} 70 {y}"/>')
        numbers = ", ".join(str(int(name[:2])) for name in needed)
        shapes.append(
            f'<a href="notebooks/{chapter.name}.html"><circle cx="74" cy="{y}" r="5"/>'
            f'<text x="88" y="{y + 5}">{escape(_numbered(chapter))}'
            f'<tspan dx="8">{numbers and "after " + numbers}</tspan></text></a>'
        )
    size = f"-30 0 520 {34 * len(chapters) + 6}"
    label = "Each chapter, joined to the ones that it needs"
    return (
        f'<div><svg class="map" viewBox="{size}" aria-label="{label}">{"".join(shapes)}</svg></div>'
    )


def _numbered(chapter: Chapter) -> str:
    return f"{int(chapter.name[:2])}. {chapter.title}"
