"""Executed notebooks in the run store, and the tables that are drawn from their records.

A chapter is known by its name, and its notebook is its own record. A sweep's run is known by its
code and parameters, and has a record beside its notebook, in `runs/`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from orlbook._utils.errors import InputError
from orlbook._utils.files import write_csv, write_text
from orlbook._utils.folders import notice, set_aside
from orlbook._utils.migrations import upgrade_notebook_record
from orlbook._utils.run_store import RUNS, RunStore, StoredRun, hash_of
from orlbook.book.chapters import code_of
from orlbook.book.outputs import FORMAT_VERSION, KEY, FalseClaimError, claims_of, results_of
from orlbook.book.runner.execution import Job, Outcome
from orlbook.book.runner.provenance import (
    CLAIMS,
    MANIFEST,
    RESULTS,
    TABLES,
    hash_of_input,
    revision,
    texts_in,
)

_NEEDED = {"run", "chapter", "notebook", "error", "parameters", "results", "claims"}
Record = Mapping[str, Any]
_RESULT_COLUMNS = ("name", "value")
_CLAIM_COLUMNS = ("claim", "value", "threshold", "held", "notebook")
_SHARED = ("versions", "device", "commit", "sources_hash", "data_hashes")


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
        listed = _listed_notebooks(folder) if folder == self.folder else set()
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
        latest: Record = next((x for x in reversed(records) if x["versions"]), {})
        if folder == self.folder and self._grid is not None:
            varied = self._grid
            records.sort(key=lambda x: self._order[x["run"]])
        else:
            varied = _varied_in(records)
            records.sort(key=lambda x: (x["chapter"], repr(x["parameters"]), x["notebook"]))
        good = [record for record in records if record["error"] is None]
        manifest = {
            "format_version": FORMAT_VERSION,
            **{key: latest.get(key) for key in _SHARED},
            "mixed": mixed(good),
            "outdated": outdated,
            "chapters": {record["run"]: _about(record) for record in good},
            "failed": {x["run"]: _about(x) for x in records if x["error"] is not None},
            "parameters": {record["run"]: record["parameters"] for record in good},
        }
        _write_rows(folder, records, varied, outdated)
        write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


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


def _notebook_of(record: Record, file: str) -> str:
    """By the run's name, so that a record cannot name a file outside its folder."""
    name = f"{record['run']}{'.failed' * (record['error'] is not None)}.ipynb"
    return f"{RUNS}/{name}" if file.startswith(RUNS) else file


def _record_of(notebook: NotebookNode, file: str) -> dict[str, Any]:
    found = {"results": results_of(notebook), "claims": claims_of(notebook)}
    return {"notebook": file, **notebook.metadata[KEY], **found}


def _stored(record: dict[str, Any], *files: str) -> StoredRun:
    failed = record["error"] is not None
    return StoredRun(record["run"], files, upgrade_notebook_record(record), failed)


def _listed_notebooks(folder: Path) -> set[str] | None:
    """Those whose results the tables hold. None if the tables are not ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {run["notebook"] for run in manifest["chapters"].values()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def mixed(records: Sequence[Record]) -> list[str]:
    """The sources, packages and data files of which these runs did not all use one version."""
    seen = defaultdict(set)
    for record in records:
        used = {"library": record["sources_hash"]} | record["versions"] | record["data_hashes"]
        for name, version in used.items():
            seen[name].add(version)
    return [name for name, versions in seen.items() if len(versions) > 1]


def _varied_in(records: Sequence[Record]) -> list[str]:
    """The names in the runs' grids, and whatever else tells a notebook's results apart."""
    values = defaultdict(set)
    for record in records:
        for name, value in record["parameters"].items() if record["error"] is None else ():
            values[record["chapter"], name].add(repr(value))
    grids = (name for record in records for name in record.get("grid", ()))
    return list(dict.fromkeys([*grids, *(name for (_, name), x in values.items() if len(x) > 1)]))


def _about(record: Record) -> Record:
    return {key: x for key, x in record.items() if key not in ("results", "claims")}


def _write_rows(
    folder: Path, records: Sequence[Record], varied: Sequence[str], outdated: Mapping[str, str]
) -> None:
    def point(record: Record) -> tuple[Any, ...]:
        return record["chapter"], *(record["parameters"].get(name) for name in varied)

    # Where the parameters do not tell two runs apart, their names must.
    ambiguous = len({repr(point(x)) for x in records}) < len({x["run"] for x in records})
    extra = [*["run"] * ambiguous, *["outdated"] * bool(outdated)]
    results: list[Sequence[Any]] = []
    claims: list[Sequence[Any]] = []
    for record in records:
        failed = record["error"] is not None
        marks = {"run": record["run"], "outdated": None if failed else outdated.get(record["run"])}
        which, tail = point(record), [marks[name] for name in extra]
        results += [] if failed else [(*which, *x, *tail) for x in record["results"].items()]
        # Of a failed run only the false claims are listed: they may be why it failed.
        for row in record["claims"]:
            if row["held"] is False or (row["held"] and not failed):
                cells = row | {"held": str(row["held"]).lower(), "notebook": record["notebook"]}
                claims.append((*which, *(cells[name] for name in _CLAIM_COLUMNS), *tail))
    taken = {"chapter", *_RESULT_COLUMNS, *_CLAIM_COLUMNS, *extra}
    keys = ("chapter", *(f"{name}_parameter" if name in taken else name for name in varied))
    write_csv(folder / RESULTS, (*keys, *_RESULT_COLUMNS, *extra), results)
    write_csv(folder / CLAIMS, (*keys, *_CLAIM_COLUMNS, *extra), claims)
