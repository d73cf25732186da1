"""The output folder: executed notebooks, and the tables and the manifest drawn from them."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from orlbook._files import write_text
from orlbook.book._outputs import FORMAT_VERSION, KEY, claims_of, results_of
from orlbook.book._runner import Outcome

Record = dict[str, Any]
SUMMARIES = ("results.csv", "claims.csv", "manifest.json")
_RESULT_COLUMNS = ("name", "value")
_CLAIM_COLUMNS = ("claim", "value", "threshold", "held", "notebook")


def save_notebook(outcome: Outcome, folder: Path, revision: Mapping[str, Any]) -> Path:
    """With its provenance inside. A failure never replaces a good notebook."""
    job = outcome.job
    good, failed = folder / f"{job.name}.ipynb", folder / f"{job.name}.failed.ipynb"
    outcome.notebook.metadata[KEY] = {
        "format_version": FORMAT_VERSION,
        "run": job.name,
        "chapter": job.chapter,
        "error": outcome.error,
        "parameters": dict(job.parameters),
        "device": job.parameters.get("device"),
        "seconds": round(outcome.seconds, 1),
        "skipped_claims": [x["claim"] for x in claims_of(outcome.notebook) if x["held"] is None],
        **outcome.machine,
        **revision,
    }
    path = failed if outcome.error else good
    write_text(path, nbformat.writes(outcome.notebook))
    if not outcome.error:
        failed.unlink(missing_ok=True)
    return path


def record_of(notebook: NotebookNode, file: str) -> Record:
    """All that the summaries need from a saved notebook."""
    found = {"results": results_of(notebook), "claims": claims_of(notebook)}
    return {"notebook": file, **notebook.metadata[KEY], **found}


def store(outcome: Outcome, out: Path, revision: Mapping[str, Any]) -> Path:
    """Save a chapter. The summaries then describe every chapter in `out`, from whichever run."""
    saved, records = save_notebook(outcome, out, revision), []
    for path in sorted(out.glob("[0-9][0-9]_*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        if notebook.metadata.get(KEY, {}).get("run") == path.name.split(".")[0]:
            records.append(record_of(notebook, path.name))
    summarize(out, records, latest=outcome.notebook.metadata[KEY])
    return saved


def summarize(
    out: Path, records: Sequence[Record], *, latest: Mapping[str, Any], varied: Sequence[str] = ()
) -> None:
    """Write the three summaries. Each parameter in `varied` gets a column."""
    results: list[Sequence[Any]] = []
    claims: list[Sequence[Any]] = []
    runs: dict[str, dict[str, Any]] = {"chapters": {}, "failed": {}}
    for record in records:
        failed = record["error"] is not None
        which = (record["chapter"], *(record["parameters"].get(name) for name in varied))
        about = {key: x for key, x in record.items() if key not in ("results", "claims")}
        runs["failed" if failed else "chapters"][record["run"]] = about
        results += [] if failed else [(*which, *item) for item in record["results"].items()]
        # Of a failed run only the false claims are listed: they may be why it failed.
        for row in record["claims"]:
            if row["held"] is False or (row["held"] and not failed):
                cells = row | {"held": str(row["held"]).lower(), "notebook": record["notebook"]}
                claims.append((*which, *(cells[name] for name in _CLAIM_COLUMNS)))
    taken = {"chapter", *_RESULT_COLUMNS, *_CLAIM_COLUMNS}
    keys = ("chapter", *(f"{name}_parameter" if name in taken else name for name in varied))
    shared = ("format_version", "versions", "device", "commit", "data_hashes")
    manifest = {key: latest.get(key) for key in shared} | runs
    manifest["parameters"] = {name: run["parameters"] for name, run in runs["chapters"].items()}
    texts = (
        _csv((*keys, *_RESULT_COLUMNS), results),
        _csv((*keys, *_CLAIM_COLUMNS), claims),
        json.dumps(manifest, indent=2) + "\n",
    )
    for name, text in zip(SUMMARIES, texts, strict=True):
        write_text(out / name, text)


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(_inert, row) for row in rows)])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
