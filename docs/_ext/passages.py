"""A Sphinx extension for a search whose every hit is a passage, and for downloads, from disk too.

Sphinx's own search finds pages, and fetches each for an excerpt, which a browser refuses on disk.
It does load scripts there, so the passages and the notebooks are written as scripts.
"""

import json
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

PASSAGES = (nodes.paragraph, nodes.title, nodes.caption, nodes.row, addnodes.desc_signature)
found: list[dict[str, str]] = []


def gather(app: Sphinx, tree: nodes.document, name: str) -> None:
    """Give each passage an id. Its `names` are the heading that it is, or the terms it defines."""
    page, section = app.env.titles[name].astext(), ""
    for number, node in enumerate(tree.findall(lambda x: isinstance(x, PASSAGES))):
        text, is_heading = words(node), isinstance(node.parent, nodes.section)
        if not text or isinstance(node.parent, nodes.entry) or node.parent.get("toctree"):
            continue
        names = [words(x) for x in node.findall(nodes.strong) if x["ids"]]
        if isinstance(node, nodes.title | addnodes.desc_signature):
            names, section = [text.partition("(")[0]], text if is_heading else section
        marked = node.parent if isinstance(node, nodes.title | nodes.caption) else node
        marked = node.next_node(nodes.paragraph) if isinstance(node, nodes.row) else marked
        marked["ids"] = marked["ids"] or [f"passage-{number}"]
        link, place = f"{name}.html#{marked['ids'][0]}", " › ".join({page: 0, section: 0})
        found.append({"link": link, "place": place, "text": text, "names": " ".join(names)})


def words(node: nodes.Node) -> str:
    """A formula is three dots."""
    if isinstance(node, nodes.math):
        return "…"
    if isinstance(node, nodes.Text):
        return str(node)
    gap = " " * isinstance(node, nodes.row)
    plain = isinstance(node, addnodes.desc_signature)
    return " ".join((node.astext() if plain else gap.join(map(words, node.children))).split(" "))


def write(app: Sphinx, error: Exception | None) -> None:
    script = f"const passages = {json.dumps(found, ensure_ascii=False)};"
    Path(app.outdir, "_static/passages.js").write_text(script, encoding="utf-8")
    for path in Path(app.outdir, "_sources").rglob("*.ipynb"):
        call = f"save({json.dumps(path.name)}, {json.dumps(path.read_text(encoding='utf-8'))});"
        path.with_suffix(".ipynb.js").write_text(call, encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", gather)
    app.connect("build-finished", write)
