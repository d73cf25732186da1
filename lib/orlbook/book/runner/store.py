"""Executed notebooks in the run store: a folder of chapters, or of one sweep.

A chapter is known by its name, and its notebook is its own record. A sweep's run is known by its
code and parameters, and has a record beside its notebook, in `runs/`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from orlbook._utils.errors import InputError
from orlbook._utils.folders import notice, set_aside
from orlbook._utils.migrations import upgrade_notebook_record
from orlbook._utils.run_store import RUNS, RunStore, StoredRun, hash_of
from orlbook.book.chapters import code_of
from orlbook.book.outputs import FORMAT_VERSION, KEY, FalseClaimError, claims_of, results_of
from orlbook.book.runner.execution import Job, Outcome
from orlbook.book.runner.provenance import hash_of_input, revision, texts_in
from orlbook.book.runner.tables import TABLES, listed_notebooks, varied_in, write_tables

_NEEDED = {"run", "chapter", "notebook", "error", "parameters", "results", "claims"}


class NotebookStore(RunStore):
    """The folder that these jobs go to. They are a sweep if there is a `grid`, of these names."""

    tables = TABLES

    def __init__(
        self, folder: Path, book: Path, jobs: Sequence[Job], grid: Sequence[str] | None
    ) -> None:
        super().__init__(folder)
        self._revision, self._grid = revision(book), grid
        self._order = {job.name: i for i, job in enumerate(jobs)}
        self._hash_now = cache(_hash_or_notice)

    def save(self, outcome: Outcome) -> StoredRun:
        job, error, notebook = outcome.job, outcome.error, outcome.notebook
        sweep = self._grid is not None
        # A point of the grid may equal a preset. Its false claim is a finding like any other's.
        if sweep and error and error.startswith(FalseClaimError.__name__):
            error = None
        notebook.metadata[KEY] = {
            "format_version": FORMAT_VERSION,
            "run": job.name,
            "chapter": job.chapter,
            "error": error,
            "parameters": dict(job.parameters),
            "device": job.parameters.get("device"),
            "seconds": round(outcome.seconds, 1),
            "skipped_claims": [x["claim"] for x in claims_of(notebook) if x["held"] is None],
            "notebook_hash": hash_of(code_of(job.notebook)),
            **outcome.machine,
            **self._revision,
        }
        stem = f"{RUNS}/" * sweep + job.name + ".failed" * bool(error)
        record = _record_of(notebook, f"{stem}.ipynb")
        texts = {f"{stem}.ipynb": nbformat.writes(notebook)}
        if sweep:
            record["grid"] = self._grid
            texts[f"{stem}.json"] = json.dumps(record, indent=1) + "\n"
        if self.changed_input(run := _stored(record, *texts)):  # perhaps since it was last read
            self._hash_now.cache_clear()
        self.add(run, texts)
        return run

    def read(self, folder: Path) -> list[StoredRun]:
        runs = list(_runs_in(folder))
        listed = listed_notebooks(folder) if folder == self.folder else set()
        if listed is None or not listed <= {run.record["notebook"] for run in runs}:
            set_aside(folder, TABLES)  # they cannot be drawn again from these runs
        return runs

    def belongs(self, run: StoredRun) -> bool:
        in_sweep = run.files[0].startswith(RUNS)
        return not in_sweep if self._grid is None else run.name in self._order

    def changed_input(self, run: StoredRun) -> str | None:
        then = run.record["data_hashes"]
        named = (text for text in texts_in(run.record["parameters"]) if text in then)
        return next((x for x in named if self._hash_now(x) not in (then[x], None)), None)

    def write_tables(
        self, folder: Path, runs: Sequence[StoredRun], outdated: Mapping[str, str]
    ) -> None:
        records = [run.record for run in runs]
        if folder == self.folder and self._grid is not None:
            write_tables(folder, records, lambda x: self._order[x["run"]], self._grid, outdated)
        else:
            write_tables(folder, records, _by_chapter, varied_in(records), outdated)


def _by_chapter(record: Mapping[str, Any]) -> tuple[str, ...]:
    return record["chapter"], repr(record["parameters"]), record["notebook"]


def _hash_or_notice(text: str) -> str | None:
    if (found := hash_of_input(text)) is None:
        notice(f"{text} is not found from here, so a change to it would go unnoticed.")
    return found


def _runs_in(folder: Path) -> Iterator[StoredRun]:
    """A file that is damaged, or is not ours, is no run. It is set aside if it is in the way."""
    for path in sorted([*folder.glob("[0-9][0-9]_*.ipynb"), *folder.glob(f"{RUNS}/*.json")]):
        file, record = path.relative_to(folder).as_posix(), dict[str, Any]()
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            found = json.loads(path.read_bytes())
            is_record = path.suffix == ".json"
            record = dict(found) if is_record else _record_of(nbformat.from_dict(found), file)
        if record.keys() >= _NEEDED and record["run"] == path.stem.removesuffix(".failed"):
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer orlbook. Upgrade orlbook.")
            yield _stored(record, *dict.fromkeys([_notebook_of(record, file), file]))


def _notebook_of(record: Mapping[str, Any], file: str) -> str:
    """By the run's name, so that a record cannot name a file outside its folder."""
    name = f"{record['run']}{'.failed' * (record['error'] is not None)}.ipynb"
    return f"{RUNS}/{name}" if file.startswith(RUNS) else file


def _record_of(notebook: NotebookNode, file: str) -> dict[str, Any]:
    found = {"results": results_of(notebook), "claims": claims_of(notebook)}
    return {"notebook": file, **notebook.metadata[KEY], **found}


def _stored(record: dict[str, Any], *files: str) -> StoredRun:
    failed = record["error"] is not None
    return StoredRun(record["run"], files, upgrade_notebook_record(record), failed)
