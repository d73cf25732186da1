"""Older records of a notebook's run, and older rows of a benchmark."""

from typing import Any

BENCHMARK_VERSION = 2


def upgrade_notebook_record(record: dict[str, Any]) -> dict[str, Any]:
    """The first release did not say which library made a run, so its runs are stale."""
    return {"sources_hash": None, "versions": {}, "data_hashes": {}} | record


def upgrade_benchmark_row(row: dict[Any, Any]) -> dict[str, Any]:
    """Nor did version 1 of a benchmark's table."""
    if row["format_version"] > 1:
        return row
    return row | {"format_version": BENCHMARK_VERSION, "sources_hash": None, "inputs_hash": None}
