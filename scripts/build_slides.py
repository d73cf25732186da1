"""Build a deck of slides from each stored chapter: `make slides`. They need no network."""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from orlbook.book.chapters import Chapter, choose_chapters
from orlbook.book.outputs import entries_of

ROOT = Path(__file__).resolve().parents[1]
MATHJAX = ROOT / "docs/_static/tex-svg-full.js"
MOST_LINES = 24


def slides(chapter: Chapter) -> Iterator[NotebookNode]:
    """A cell for each slide, which names its section. The exercises are left out."""
    section = ""
    for cell in nbformat.read(chapter.stored, 4).cells:
        found = []
        if cell.cell_type == "markdown":
            text = re.sub(r"\[([^]]+)\]\([^)\s]+\.(?:md|ipynb)[^)\s]*\)", r"\1", cell.source)
            for heading, body in sections(text):
                section = heading or section
                if section == "Exercises":
                    return
                found += [(section, new_markdown_cell(x)) for x in statements(section, body)]
        else:
            found = [(section, x) for x in code_and_figure(cell)]
        for title, slide in found:
            slide.metadata["section"] = title
            yield slide


def sections(text: str) -> Iterator[tuple[str, str]]:
    first, *rest = re.split(r"^##+ (.+)$", text, flags=re.MULTILINE)
    return zip(["", *rest[::2]], [first, *rest[1::2]], strict=True)


def statements(section: str, text: str) -> Iterator[str]:
    """The title and its question, each box, each numbered equation in its sentence, the summary."""
    blocks = text.strip().split("\n\n")
    for i, block in enumerate(blocks):
        if block.startswith("# "):
            yield "\n\n".join(blocks[:2])
        elif block.startswith("> **") or (section == "Summary" and block.startswith("- ")):
            yield block
        elif block.startswith("$$") and r"\tag" in block:
            lead = blocks[i - 1] if i and not blocks[i - 1].startswith(("$$", ">")) else ""
            yield re.split(r"(?<=[a-z$)]\.)\s+(?=[A-Z*])", lead)[-1] + "\n\n" + block


def code_and_figure(cell: NotebookNode) -> Iterator[NotebookNode]:
    """Each short function that the chapter shows, and each picture over its caption."""
    if not cell.metadata.get("jupyter", {}).get("source_hidden"):
        for function in re.findall(r"^def .*(?:\n+ .*)+", cell.source, re.MULTILINE):
            if function.count("\n") < MOST_LINES:
                yield new_markdown_cell(f"```python\n{function}\n```")
    for figure in entries_of(cell, "figure"):
        shown = {kind: x for output in cell.outputs for kind, x in output.get("data", {}).items()}
        picture = f"![{re.sub('[][$]', '', figure['alt'])}](attachment:figure.png)"
        slide = new_markdown_cell(f"{picture}\n\n{shown['text/markdown']}")
        slide["attachments"] = {"figure.png": {"image/png": shown["image/png"].strip()}}
        yield slide


if __name__ == "__main__":
    out, names = Path(sys.argv[1]), sys.argv[2:]
    out.mkdir(parents=True, exist_ok=True)
    shutil.copy(MATHJAX, out)
    template = (ROOT / "docs/_templates/slides.html.j2").read_text(encoding="utf-8")
    exporter = HTMLExporter(raw_template=template)
    for chapter in choose_chapters(ROOT, names):
        deck = nbformat.v4.new_notebook(cells=[*slides(chapter)], metadata={"title": chapter.title})
        page, _ = exporter.from_notebook_node(deck)
        (path := out / f"{chapter.name}.html").write_text(page, encoding="utf-8")
        print(path)
