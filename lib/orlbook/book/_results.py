"""The output folder: executed notebooks, and the tables and the manifest drawn from them.

Each notebook carries its own provenance, so the three summaries always describe exactly the
notebooks that lie beside them, from however many runs.
"""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat

from orlbook._files import write_text
from orlbook.book._outputs import FORMAT_VERSION, KEY, claims_of, results_of
from orlbook.book._provenance import data_hashes
from orlbook.book._runner import Outcome

_CLAIM_COLUMNS = ("chapter", "claim", "value", "threshold", "held", "notebook")


def store(outcome: Outcome, out: Path, environment: Mapping[str, Any]) -> Path:
    """Save a run and refresh the summaries. A failure never replaces a good notebook."""
    good, failed = out / f"{outcome.chapter}.ipynb", out / f"{outcome.chapter}.failed.ipynb"
    claims = claims_of(outcome.notebook)
    outcome.notebook.metadata[KEY] = {
        "format_version": FORMAT_VERSION,
        "chapter": outcome.chapter,
        "error": outcome.error,
        "parameters": dict(outcome.parameters),
        "device": outcome.parameters.get("device"),
        "threads": outcome.threads,
        "seconds": round(outcome.seconds, 1),
        "skipped_claims": [row["claim"] for row in claims if row["held"] is None],
        "data_hashes": data_hashes(outcome.parameters),
        **environment,
    }
    path = failed if outcome.error else good
    write_text(path, nbformat.writes(outcome.notebook))
    if not outcome.error:
        failed.unlink(missing_ok=True)
    _summarize(out, outcome.notebook.metadata[KEY])
    return path


def _summarize(out: Path, latest: Mapping[str, Any]) -> None:
    results: list[Sequence[Any]] = []
    claims: list[Sequence[Any]] = []
    runs: dict[str, dict[str, Any]] = {"chapters": {}, "failed": {}}
    for path in sorted(out.glob("[0-9][0-9]_*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        run = notebook.metadata.get(KEY)
        if not run or path.name.split(".")[0] != run["chapter"]:
            continue
        name, failed = run["chapter"], run["error"] is not None
        runs["failed" if failed else "chapters"][name] = {"notebook": path.name, **run}
        if not failed:
            results += [(name, *item) for item in results_of(notebook).items()]
        # Of a failed run only the false claims are listed: they may be why it failed.
        listed = (False,) if failed else (True, False)
        for row in claims_of(notebook):
            if row["held"] in listed:
                held = str(row["held"]).lower()
                claims.append((name, row["claim"], row["value"], row["threshold"], held, path.name))
    write_text(out / "results.csv", _csv(("chapter", "name", "value"), results))
    write_text(out / "claims.csv", _csv(_CLAIM_COLUMNS, claims))
    shared = ("format_version", "versions", "device", "commit", "data_hashes")
    manifest = {key: latest[key] for key in shared} | runs
    manifest["parameters"] = {name: run["parameters"] for name, run in runs["chapters"].items()}
    write_text(out / "manifest.json", json.dumps(manifest, indent=2) + "\n")


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(_inert, row) for row in rows)])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
