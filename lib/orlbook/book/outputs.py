"""Results and claims in an executed notebook: exact values in each output's metadata."""

import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from nbformat import NotebookNode

KEY = "orlbook"
FORMAT_VERSION = 1


class FalseClaimError(AssertionError):
    """A chapter ran to its end, with the book's own parameters, and a claim did not hold."""


def results_of(notebook: NotebookNode) -> dict[str, float | None]:
    return {k: v for entry in _entries(notebook) for k, v in entry.get("results", {}).items()}


def repeated_names(notebook: NotebookNode) -> list[str]:
    """Names that were recorded more than once. `results_of` keeps only the last value of each."""
    counts = Counter(name for entry in _entries(notebook) for name in entry.get("results", {}))
    return [name for name, count in counts.items() if count > 1]


def claims_of(notebook: NotebookNode) -> list[dict[str, Any]]:
    """Each has `claim`, `value`, `threshold`, and `held`, which is None if it was skipped."""
    return [entry["claim"] for entry in _entries(notebook) if "claim" in entry]


def anchor_of(statement: str) -> str:
    """The id of a claim in a page."""
    return f"claim-{zlib.crc32(statement.encode()):08x}"


def entries_of(cell: NotebookNode, kind: str) -> list[dict[str, Any]]:
    """What the cell's outputs say of each `figure`, or of each `check` of an exercise."""
    return [entry[kind] for entry in _entries(NotebookNode(cells=[cell])) if kind in entry]


def _entries(notebook: NotebookNode) -> Iterator[dict[str, Any]]:
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if entry := output.get("metadata", {}).get(KEY):
                yield entry
