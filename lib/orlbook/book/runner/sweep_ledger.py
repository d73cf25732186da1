"""The output folder of a sweep: which of its runs have ended, and still stand."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import nbformat

from orlbook._utils.files import write_text
from orlbook._utils.folders import earlier_folders, make_writable, notice
from orlbook.book.outputs import FalseClaimError
from orlbook.book.runner.earlier import take_back
from orlbook.book.runner.execution import Job, Outcome
from orlbook.book.runner.layout import RUNS, notebook_file, record_file
from orlbook.book.runner.ledger import Ledger, count_runs
from orlbook.book.runner.records import Record, record_of, stamp, sweep_runs_in
from orlbook.book.runner.summaries import summarize
from orlbook.book.runner.sweeps import Sweep


class SweepLedger(Ledger):
    """A record for each run of the grid that has ended. The summaries are in the grid's order."""

    def __init__(
        self, sweep: Sweep, out: Path, revision: Mapping[str, Any], *, reuse_stale: bool
    ) -> None:
        super().__init__(sweep.jobs, out, revision)
        self._varied, self._reuse_stale = sweep.varied, reuse_stale

    def store(self, outcome: Outcome) -> tuple[Outcome, Path]:
        # A point of the grid may equal a preset. Its false claim is a finding like any other's.
        if outcome.error and outcome.error.startswith(FalseClaimError.__name__):
            outcome = replace(outcome, error=None)
        name, failed = outcome.job.name, outcome.error is not None
        notebook = stamp(outcome, self._revision)
        file = f"{RUNS}/{notebook_file(name, failed=failed)}"
        record = record_of(notebook, file) | {"grid": list(self._varied)}
        write_text(self._out / file, nbformat.writes(notebook))
        write_text(self._out / record_file(name), json.dumps(record, indent=1) + "\n")
        if not failed:
            (self._out / RUNS / notebook_file(name, failed=True)).unlink(missing_ok=True)
        self._records[name] = record
        self._summarize()
        return outcome, self._out / file

    def _make_room(self, chapters: dict[str, Record], runs: dict[str, Record]) -> list[Job]:
        make_writable(self._out / RUNS)
        names = {job.name for job in self.jobs}
        if chapters:
            earlier = self._shelf.take(chapters)
            notice(f"{self._out} held {', '.join(sorted(chapters))}. Moved to {earlier}.")
        if others := runs.keys() - names:
            notice(f"moved {count_runs(len(others))} outside this sweep to {self._shelve(others)}.")
        self._records = {name: record for name, record in runs.items() if name in names}
        if not self._reuse_stale and (stale := self._stale()):
            _say_why(
                stale,
                f"Moved to {self._shelve(stale)}, and run again unless --reuse-stale is given.",
            )
            self._records = {name: x for name, x in self._records.items() if name not in stale}
        self._take_back(names, stale_too=False)
        if self._reuse_stale:
            self._take_back(names, stale_too=True)
        self._outdated = self._stale()
        _say_why(self._outdated, "Kept, and marked in the column `outdated`.")
        done = self._done()
        for name in sorted({x for record in done.values() for x in self._present.missing(record)}):
            notice(f"{name} is not found from here, so a change to it would go unnoticed.")
        return [job for job in self.jobs if job.name not in done]

    def _done(self) -> dict[str, Record]:
        return {name: record for name, record in self._records.items() if record["error"] is None}

    def _stale(self) -> dict[str, str]:
        changes = {name: self._present.change_since(x) for name, x in self._done().items()}
        return {name: why for name, why in changes.items() if why}

    def _take_back(self, names: set[str], *, stale_too: bool) -> None:
        """A run that was set aside need not be repeated."""
        for earlier in earlier_folders(self._out):
            if not (wanted := names - self._done().keys()):
                return
            found = {
                name: record
                for name, record in sweep_runs_in(earlier).items()
                if name in wanted and record["error"] is None
                if stale_too or not self._present.change_since(record)
            }
            if found:
                take_back(found, earlier, self._out)
                self._records |= found
                notice(f"took back {count_runs(len(found))} of this sweep from {earlier}.")

    def _listed(self) -> list[Record]:
        return [self._records[job.name] for job in self.jobs if job.name in self._records]

    def _summarize(self) -> None:
        summarize(self._out, self._listed(), varied=self._varied, outdated=self._outdated)

    def _remark(self) -> None:
        if late := {name: why for name, why in self._stale().items() if name not in self._outdated}:
            _say_why(late, "It changed during the sweep, or the workers have another copy.")
        super()._remark()


def _say_why(stale: Mapping[str, str], consequence: str) -> None:
    for why, count in Counter(stale.values()).items():
        notice(f"{count_runs(count)} of this sweep went stale: {why}. {consequence}")
