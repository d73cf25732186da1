"""Sphinx settings for the HTML book. `scripts/build_html.py` gathers its pages."""

import sys
from pathlib import Path

import orlbook
from orlbook.book.runner.provenance import revision

sys.path.append(str(Path(__file__).with_name("_ext")))

project = html_title = "orlbook"
author = "The orlbook authors"
copyright = f"2026, {author}"
release = orlbook.__version__

_built = revision(Path(__file__).parents[1])
_commit = f", commit <code>{_built['commit'][:12]}</code>" if _built["commit"] else ""
_changed = ", with uncommitted changes" if _built["uncommitted_changes"] else ""

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
extensions += ["chapters", "docstrings", "passages"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"

default_role = "code"
# Docstrings give types and shapes in words.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_theme_options = {
    "show_toc_level": 1,
    "navbar_persistent": [],
    "extra_footer": f"This is version {release}{_commit}{_changed}.",
}
html_sourcelink_suffix = ""
html_static_path = ["_static"]
html_css_files = ["book.css"]
html_js_files = ["book.js"]
templates_path = ["_templates"]
# MathJax 3.2.2 (Apache-2.0), as one file, so that the book reads with no network.
mathjax_path = "tex-svg-full.js"
