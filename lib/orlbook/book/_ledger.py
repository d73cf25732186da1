"""Which runs of a sweep have finished. Each has a small JSON record, written when it ends."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orlbook._errors import InputError
from orlbook._files import write_text
from orlbook.book._outputs import FORMAT_VERSION, FalseClaimError
from orlbook.book._results import Record, record_of, save_notebook, summarize
from orlbook.book._runner import Job, Outcome
from orlbook.book._sweeps import Sweep


class Ledger:
    """The summaries list this sweep's runs alone, in the grid's order, however they finished."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self._sweep, self._out = sweep, out
        paths = {job.name: self._path(job) for job in sweep.jobs}
        self._records = {name: _read(path) for name, path in paths.items() if path.exists()}
        self._summarize()

    def unfinished(self) -> list[Job]:
        """Those that never ended, and those that failed."""
        done = {name for name, record in self._records.items() if record["error"] is None}
        return [job for job in self._sweep.jobs if job.name not in done]

    def store(self, outcome: Outcome, revision: Mapping[str, Any]) -> tuple[Outcome, Path]:
        # A point of the grid may equal a preset. Its false claim is a finding like any other's.
        if outcome.error and outcome.error.startswith(FalseClaimError.__name__):
            outcome = replace(outcome, error=None)
        path = self._path(outcome.job)
        saved = save_notebook(outcome, path.parent, revision)
        record = record_of(outcome.notebook, saved.relative_to(self._out).as_posix())
        write_text(path, json.dumps(record, indent=1) + "\n")
        self._records[outcome.job.name] = record
        self._summarize()
        return outcome, saved

    def _path(self, job: Job) -> Path:
        return self._out / "runs" / f"{job.name}.json"

    def _summarize(self) -> None:
        records = [self._records[job.name] for job in self._sweep.jobs if job.name in self._records]
        if records:
            summarize(self._out, records, latest=records[-1], varied=self._sweep.varied)


def _read(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged. Delete it to repeat that run.") from error
    if newer:
        raise InputError(f"{path} was written by a newer orlbook. Upgrade orlbook.")
    return record
