"""Running notebooks side by side through papermill, on this machine or on a Dask cluster."""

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

from orlbook._errors import InputError
from orlbook.book._kernel import KERNEL_OPTIONS, kernel_threads
from orlbook.book._provenance import machine


@dataclass(frozen=True)
class Job:
    """One run of one notebook. Notebooks travel as values, so a worker needs no shared disk."""

    name: str
    chapter: str
    notebook: NotebookNode
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    job: Job
    notebook: NotebookNode
    seconds: float
    machine: Mapping[str, Any]
    error: str | None


def run_here(jobs: Sequence[Job], *, at_once: int) -> Iterator[Outcome]:
    """Outcomes in the order they finish. One job's failure does not stop the others."""
    calls = (joblib.delayed(_execute)(job, i % at_once) for i, job in enumerate(jobs))
    with joblib.parallel_config("loky", inner_max_num_threads=kernel_threads()):
        workers = max(min(at_once, len(jobs)), 1)
        yield from joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(calls)


def run_on_cluster(jobs: Sequence[Job], *, scheduler: str) -> Iterator[Outcome]:
    """As `run_here`. Each worker thread runs one kernel, and a lost worker's job is run again."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {scheduler}", file=sys.stderr)
        # Dask would take a bare notebook for a collection of tasks, so it goes inside the function.
        pending = {client.submit(_Call(job), key=f"{job.name}-{client.id}"): job for job in jobs}
        for future in as_completed(pending):
            job = pending.pop(future)
            try:
                yield future.result()
            except KilledWorker:
                yield Outcome(job, job.notebook, 0, {}, "every worker that ran it died")


@dataclass(frozen=True)
class _Call:
    job: Job

    def __call__(self) -> Outcome:
        return _execute(self.job, 0)


def _execute(job: Job, line: int) -> Outcome:
    # Papermill's own reading of the parameters cell misses some names; they are checked already.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    bar = sys.stderr.isatty() and {"desc": job.name, "position": line, "leave": False}
    if not bar:
        print(f"{job.name}: started", file=sys.stderr, flush=True)
    began, error, values = time.monotonic(), None, dict(job.parameters)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{job.name}.ipynb")
        nbformat.write(job.notebook, path)
        try:
            papermill.execute_notebook(
                path, path, values, language="python", progress_bar=bar, **KERNEL_OPTIONS
            )
        except papermill.PapermillExecutionError as failure:
            error = f"{failure.ename}: {failure.evalue}"
        except Exception as failure:  # a kernel that dies, or never starts
            error = f"{type(failure).__name__}: {failure}"
        notebook = nbformat.read(path, as_version=4)
    return Outcome(job, notebook, time.monotonic() - began, machine(values), error)
