"""`results.csv`, `claims.csv` and `manifest.json`, drawn from the records of a folder's runs."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orlbook._utils.files import write_csv, write_text
from orlbook.book.outputs import FORMAT_VERSION

Record = Mapping[str, Any]
TABLES = RESULTS, CLAIMS, MANIFEST = "results.csv", "claims.csv", "manifest.json"
_RESULT_COLUMNS = ("name", "value")
_CLAIM_COLUMNS = ("claim", "value", "threshold", "held", "notebook")
_SHARED = ("versions", "device", "commit", "sources_hash", "data_hashes")


def write_tables(
    folder: Path,
    records: Sequence[Record],
    order: Callable[[Record], Any],
    varied: Sequence[str],
    outdated: Mapping[str, str],
) -> None:
    """
    Args:
        records: The provenance of the last that has any heads the manifest.
        order: The key by which they are listed.
        varied: Each of these parameters gets a column.
        outdated: Why the numbers of a run are out of date. If there is any, it gets a column.
    """
    head = next((record for record in reversed(records) if record["versions"]), {})
    records = sorted(records, key=order)
    good = [record for record in records if record["error"] is None]
    manifest = {
        "format_version": FORMAT_VERSION,
        **{key: head.get(key) for key in _SHARED},
        "mixed": mixed(good),
        "outdated": outdated,
        "chapters": {record["run"]: _about(record) for record in good},
        "failed": {x["run"]: _about(x) for x in records if x["error"] is not None},
        "parameters": {record["run"]: record["parameters"] for record in good},
    }
    _write_rows(folder, records, varied, outdated)
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def listed_notebooks(folder: Path) -> set[str] | None:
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


def varied_in(records: Sequence[Record]) -> list[str]:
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
