"""The chapters as an instructor hands them out."""

import jupytext
import nbformat

from orlbook._utils.files import write_text
from orlbook.book.chapters import Chapter


def remove_solutions(chapter: Chapter) -> None:
    """Drop the cells that are tagged `solution` from both of the chapter's files."""
    for path in chapter.source, chapter.stored:
        notebook = jupytext.read(path)
        notebook.cells = [x for x in notebook.cells if "solution" not in x.metadata.get("tags", ())]
        if path == chapter.stored:
            write_text(path, nbformat.writes(notebook) + "\n")
        else:
            write_text(path, jupytext.writes(notebook, "py:percent"))
