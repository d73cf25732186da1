"""The tables and the manifest, drawn from the records of a folder's runs."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orlbook._utils.files import inert, write_text
from orlbook.book.outputs import FORMAT_VERSION
from orlbook.book.runner.layout import MANIFEST, SUMMARIES
from orlbook.book.runner.records import Record

_RESULT_COLUMNS = ("name", "value")
_CLAIM_COLUMNS = ("claim", "value", "threshold", "held", "notebook")
_SHARED = ("versions", "device", "commit", "sources_hash", "data_hashes")


def summarize(
    out: Path,
    records: Sequence[Record],
    *,
    latest: Record | None = None,
    varied: Sequence[str] = (),
    outdated: Mapping[str, str] | None = None,
) -> None:
    """Write the three summaries.

    Args:
        latest: Its provenance heads the manifest. By default the last record that has any.
        varied: Each of these parameters gets a column.
        outdated: Why the numbers of a run are out of date. If there is any, it gets a column.
    """
    good = [record for record in records if record["error"] is None]
    failed = {record["run"]: record for record in records if record["error"] is not None}
    reasons = {
        record["run"]: f"a later run failed: {failed[record['run']]['notebook']}"
        for record in good
        if record["run"] in failed
    } | dict(outdated or {})
    known = (record for record in (latest, *reversed(records)) if record and "versions" in record)
    head: Record = next(known, {})
    manifest = {
        "format_version": FORMAT_VERSION,
        **{key: head.get(key) for key in _SHARED},
        "mixed": mixed(good),
        "outdated": reasons,
        "chapters": {record["run"]: _about(record) for record in good},
        "failed": {name: _about(record) for name, record in failed.items()},
        "parameters": {record["run"]: record["parameters"] for record in good},
    }
    texts = *_tables(records, varied, reasons), json.dumps(manifest, indent=2) + "\n"
    for name, text in zip(SUMMARIES, texts, strict=True):
        write_text(out / name, text)


def mixed(records: Sequence[Record]) -> list[str]:
    """The sources, packages and data files of which these runs did not all use one version."""
    seen = defaultdict(set)
    for record in records:
        used = {"library": record.get("sources_hash")}
        used |= record.get("versions", {}) | record.get("data_hashes", {})
        for name, version in used.items():
            seen[name].add(version)
    return [name for name, versions in seen.items() if len(versions) > 1]


def summaries_follow_from(out: Path, records: Iterable[Record]) -> bool:
    """Whether the summaries can be replaced with no loss: they list only runs that are here."""
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
        listed = {run["notebook"] for run in manifest["chapters"].values()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return not any((out / name).is_file() for name in SUMMARIES)
    return listed <= {record["notebook"] for record in records}


def _about(record: Record) -> Record:
    return {key: x for key, x in record.items() if key not in ("results", "claims")}


def _tables(
    records: Sequence[Record], varied: Sequence[str], outdated: Mapping[str, str]
) -> tuple[str, str]:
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
    return (
        _csv((*keys, *_RESULT_COLUMNS, *extra), results),
        _csv((*keys, *_CLAIM_COLUMNS, *extra), claims),
    )


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(inert, row) for row in rows)])
    return text.getvalue()
