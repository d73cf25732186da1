"""What a folder knows of a run: its provenance, results and claims, read back from its files."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from orlbook._utils.errors import InputError
from orlbook.book.outputs import FORMAT_VERSION, KEY, claims_of, results_of
from orlbook.book.runner.execution import Outcome
from orlbook.book.runner.layout import RUNS
from orlbook.book.runner.provenance import code_of, hash_of

Record = dict[str, Any]
_NEEDED = {"run", "chapter", "notebook", "error", "parameters", "results", "claims"}


def stamp(outcome: Outcome, revision: Mapping[str, Any]) -> NotebookNode:
    """The executed notebook, with its provenance inside."""
    job = outcome.job
    outcome.notebook.metadata[KEY] = {
        "format_version": FORMAT_VERSION,
        "run": job.name,
        "chapter": job.chapter,
        "error": outcome.error,
        "parameters": dict(job.parameters),
        "device": job.parameters.get("device"),
        "seconds": round(outcome.seconds, 1),
        "skipped_claims": [x["claim"] for x in claims_of(outcome.notebook) if x["held"] is None],
        "notebook_hash": hash_of(code_of(job.notebook)),
        **outcome.machine,
        **revision,
    }
    return outcome.notebook


def record_of(notebook: NotebookNode, file: str) -> Record:
    """All that the summaries need from a saved notebook."""
    found = {"results": results_of(notebook), "claims": claims_of(notebook)}
    return {"notebook": file, **notebook.metadata[KEY], **found}


def has_findings(record: Record) -> bool:
    """Whether the tables list anything of it. Of a failed run they list only false claims."""
    return record["error"] is None or any(row["held"] is False for row in record["claims"])


def read_notebook(path: Path) -> NotebookNode | None:
    """None unless it is whole, and `orlbook run` saved it under this name."""
    try:
        notebook = nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError):
        return None
    return (
        notebook if notebook.metadata.get(KEY, {}).get("run") == path.name.split(".")[0] else None
    )


def chapters_in(folder: Path) -> dict[str, Record]:
    """By the names of their files."""
    found = {path.name: read_notebook(path) for path in folder.glob("[0-9][0-9]_*.ipynb")}
    return {name: record_of(notebook, name) for name, notebook in found.items() if notebook}


def sweep_runs_in(folder: Path, needed: Collection[str] = ()) -> dict[str, Record]:
    """By name. A file that is no readable record is passed over, unless its run is `needed`."""
    records = {}
    for path in sorted(folder.glob(f"{RUNS}/*.json")):
        try:
            records[path.stem] = _read(path)
        except InputError:
            if path.stem in needed:
                raise
    return records


def _read(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
        if not newer and (_NEEDED - record.keys() or record["run"] != path.stem):
            raise KeyError(path.stem)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged. Delete it to repeat that run.") from error
    if newer:
        raise InputError(f"{path} was written by a newer orlbook. Upgrade orlbook.")
    return record
