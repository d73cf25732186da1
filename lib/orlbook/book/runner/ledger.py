"""An output folder while a command writes to it.

It holds either chapters or one sweep, and its summaries list every run that it holds. Any other
run, and any that would be overwritten, is set aside with a notice.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orlbook._utils.folders import holding, move, new_earlier_folder, notice
from orlbook.book.runner.earlier import Shelf
from orlbook.book.runner.execution import Job, Outcome
from orlbook.book.runner.layout import LOCK, SUMMARIES, files_of_sweep_run
from orlbook.book.runner.provenance import Present
from orlbook.book.runner.records import Record, chapters_in, sweep_runs_in
from orlbook.book.runner.summaries import mixed, summaries_follow_from


class Ledger(ABC):
    """What chapters and sweeps share. Use it inside `open`."""

    def __init__(self, jobs: Sequence[Job], out: Path, revision: Mapping[str, Any]) -> None:
        self.jobs, self._out, self._revision = jobs, out, revision
        self._shelf = Shelf(out)

    @contextmanager
    def open(self) -> Iterator[list[Job]]:
        """Lock the folder and make room in it. Yields the jobs that are still to be run."""
        with holding(self._out, LOCK):
            self._present = Present()
            chapters = chapters_in(self._out)
            runs = sweep_runs_in(self._out, {job.name for job in self.jobs})
            if not summaries_follow_from(self._out, [*chapters.values(), *runs.values()]):
                move(SUMMARIES, self._out, earlier := new_earlier_folder(self._out))
                notice(f"the summaries in {self._out} are not of its runs. Moved to {earlier}.")
            jobs = self._make_room(chapters, runs)
            self._summarize()
            try:
                yield jobs
            finally:
                self._summarize()
                self._remark()

    @abstractmethod
    def store(self, outcome: Outcome) -> tuple[Outcome, Path]:
        """Save a run, and renew the summaries. Returns the outcome as judged, and its notebook."""

    @abstractmethod
    def _make_room(self, chapters: dict[str, Record], runs: dict[str, Record]) -> list[Job]:
        """Set aside what this command would mix with its own runs. Returns the jobs to run."""

    @abstractmethod
    def _listed(self) -> list[Record]:
        """The folder's runs, in the order of the summaries."""

    @abstractmethod
    def _summarize(self) -> None:
        """Write the summaries."""

    def _shelve(self, runs: Iterable[str]) -> Path:
        return self._shelf.take(file for run in runs for file in files_of_sweep_run(run))

    def _remark(self) -> None:
        """Say what a reader of the summaries would not expect."""
        if names := mixed([record for record in self._listed() if record["error"] is None]):
            notice(f"the runs in {self._out} did not all use the same {', '.join(names)}.")


def count_runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"
