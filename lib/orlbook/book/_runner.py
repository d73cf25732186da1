"""Running chapters side by side through papermill."""

import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
from nbformat import NotebookNode

from orlbook.book._chapters import Chapter
from orlbook.book._kernel import KERNEL_OPTIONS, kernel_environment


@dataclass(frozen=True)
class Outcome:
    """A finished run. The notebook travels as a value, so a worker needs no shared disk."""

    chapter: str
    parameters: Mapping[str, Any]
    notebook: NotebookNode
    seconds: float
    threads: str
    error: str | None


def run_chapters(
    chapters: Sequence[Chapter], parameters: Sequence[Mapping[str, Any]], *, jobs: int
) -> Iterator[Outcome]:
    """Outcomes in the order they finish. One chapter's failure does not stop the others."""
    threads = int(kernel_environment()["OMP_NUM_THREADS"])
    calls = (
        joblib.delayed(_execute)(chapter.name, chapter.read(), values, line)
        for line, (chapter, values) in enumerate(zip(chapters, parameters, strict=True))
    )
    with joblib.parallel_config("loky", inner_max_num_threads=threads):
        yield from joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls)


def _execute(
    name: str, notebook: NotebookNode, parameters: Mapping[str, Any], line: int
) -> Outcome:
    # Papermill's own reading of the parameters cell misses some names; they are checked already.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    bar = sys.stderr.isatty() and {"desc": name, "position": line, "leave": False}
    if not bar:
        print(f"{name}: started", file=sys.stderr, flush=True)
    began, error = time.monotonic(), None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.ipynb")
        nbformat.write(notebook, path)
        try:
            papermill.execute_notebook(
                path, path, dict(parameters), language="python", progress_bar=bar, **KERNEL_OPTIONS
            )
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue}"
        except Exception as failure:  # a kernel that dies, or never starts
            error = f"{type(failure).__name__}: {failure}"
        notebook = nbformat.read(path, as_version=4)
    threads = kernel_environment()["OMP_NUM_THREADS"]
    return Outcome(name, parameters, notebook, time.monotonic() - began, threads, error)
