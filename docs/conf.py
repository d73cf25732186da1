"""Sphinx settings for the HTML book. `scripts/build_html.py` gathers its pages."""

import orlbook

project = html_title = "orlbook"
author = "The orlbook authors"
copyright = f"2026, {author}"
release = orlbook.__version__

extensions = ["myst_nb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_code_prompt_show, nb_code_prompt_hide = "Show the solution", "Hide the solution"

html_theme = "sphinx_book_theme"
html_theme_options = {"use_download_button": False, "show_toc_level": 2, "navbar_persistent": []}
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["book.css"]
# MathJax 3.2.2 (Apache-2.0), as one file, so that the book reads with no network.
mathjax_path = "tex-svg-full.js"
