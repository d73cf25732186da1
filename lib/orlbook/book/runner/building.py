"""The executed notebook that is committed beside a chapter's source: building and checking it."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from orlbook._utils.files import write_text
from orlbook.book.chapters import Chapter, content_of, tags_of
from orlbook.book.kernel import KERNEL_OPTIONS
from orlbook.book.outputs import KEY, SCRAP, claims_of, entries_of


def build(chapter: Chapter) -> None:
    """Execute the source with its default parameters. No time or path enters the file."""
    notebook = chapter.read()
    NotebookClient(
        notebook,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(chapter.source.parent)}},
        **KERNEL_OPTIONS,
    ).execute()
    last = notebook.cells[-1]  # its scraps name the library's hash, which any edit changes
    last.outputs = [x for x in last.outputs if SCRAP not in x.get("data", ())]
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    write_text(chapter.stored, nbformat.writes(notebook) + "\n")


def problems(chapter: Chapter) -> Iterator[str]:
    """What is wrong with the stored notebook, among the things that nbval would let through."""
    stored = nbformat.read(chapter.stored, as_version=4)
    for number, (ours, theirs) in enumerate(zip_longest(chapter.read().cells, stored.cells)):
        if ours is None or theirs is None or content_of(ours) != content_of(theirs):
            yield f"cell {number} differs between the .py and the .ipynb"
            return
        if theirs.cell_type == "code":
            yield from (f"cell {number} {problem}" for problem in _cell_problems(theirs))
    names = Counter(x for cell in stored.cells for row in entries_of(cell, "results") for x in row)
    yield from (f"{name} is recorded more than once" for name, n in names.items() if n > 1)
    for row in claims_of(stored):
        if not row["held"]:
            yield f"a stored claim does not hold: {row['claim']}"


def _cell_problems(cell: NotebookNode) -> Iterator[str]:
    tags = tags_of(cell)
    if cell.execution_count is None:
        yield "was never executed"
    if any(out.output_type == "error" or out.get("name") == "stderr" for out in cell.outputs):
        yield "holds an error or a warning"
    if {"nbval-skip", "nbval-raises-exception", "raises-exception"} & {*tags}:
        yield "is hidden from nbval"
    for check in entries_of(cell, "check"):
        if check["outcome"] != ("right" if "solution" in tags else "not started"):
            yield f"has a check of {check['name']} whose outcome is {check['outcome']!r}"
    records = any(KEY in out.get("metadata", {}) for out in cell.outputs)
    if "nbval-ignore-output" in tags and not records:
        yield "has its output ignored, yet records no result and no claim"
