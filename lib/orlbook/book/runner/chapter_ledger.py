"""An output folder of chapters."""

from pathlib import Path

import nbformat
from nbformat import NotebookNode

from orlbook._utils.files import write_text
from orlbook._utils.folders import notice
from orlbook.book.runner.execution import Job, Outcome
from orlbook.book.runner.layout import notebook_file
from orlbook.book.runner.ledger import Ledger, count_runs
from orlbook.book.runner.records import Record, has_findings, read_notebook, record_of, stamp
from orlbook.book.runner.summaries import summarize


class ChapterLedger(Ledger):
    """Each chapter's last good notebook, from whichever command, and any later failure."""

    _latest: Record | None = None

    def store(self, outcome: Outcome) -> tuple[Outcome, Path]:
        name, failed = outcome.job.name, outcome.error is not None
        notebook, file = stamp(outcome, self._revision), notebook_file(name, failed=failed)
        # A failure never replaces a good notebook.
        for old in dict.fromkeys([file, notebook_file(name, failed=True)]):
            self._retire(old, notebook)
        write_text(self._out / file, nbformat.writes(notebook))
        self._records[file] = self._latest = record_of(notebook, file)
        self._new.add(file)
        self._summarize()
        return outcome, self._out / file

    def _make_room(self, chapters: dict[str, Record], runs: dict[str, Record]) -> list[Job]:
        self._records, self._new = chapters, set[str]()
        if runs:
            earlier = self._shelve(runs)
            notice(f"{self._out} held a sweep. Moved its {count_runs(len(runs))} to {earlier}.")
        return list(self.jobs)

    def _retire(self, file: str, new: NotebookNode) -> None:
        path, record = self._out / file, self._records.pop(file, None)
        if not path.exists():
            return
        if record is None or (old := read_notebook(path)) is None:
            notice(f"{path} is no run of orlbook's. Moved it to {self._shelf.take([file])}.")
        elif not has_findings(record):
            path.unlink()
        elif changes := _changes(old, new):
            notice(f"{path} is replaced ({changes}). Moved it to {self._shelf.take([file])}.")
        else:
            notice(f"{path} is replaced by the same run, with the same results.")

    def _listed(self) -> list[Record]:
        return [self._records[file] for file in sorted(self._records)]

    def _summarize(self) -> None:
        summarize(self._out, self._listed(), latest=self._latest)

    def _remark(self) -> None:
        older = []
        for record in self._listed():
            if record["error"] is None and record["notebook"] not in self._new:
                failed = notebook_file(record["run"], failed=True) in self._records
                why = "a later run failed" if failed else self._present.change_since(record)
                older.append(record["run"] + (f" ({why})" if why else ""))
        if older:
            notice(f"the summaries list results of earlier commands: {', '.join(older)}.")
        super()._remark()


def _changes(old: NotebookNode, new: NotebookNode) -> str:
    """In words, how two runs of a chapter differ."""
    before, after = record_of(old, ""), record_of(new, "")
    then, now = before["parameters"], after["parameters"]
    found = [f"{k} was {x!r}, now {now[k]!r}" for k, x in then.items() if now.get(k, x) != x]
    aspects = {"sources_hash": "library", "versions": "packages", "data_hashes": "data"}
    found += [f"other {what}" for key, what in aspects.items() if before.get(key) != after.get(key)]
    if not found and [cell.source for cell in old.cells] != [cell.source for cell in new.cells]:
        found.append("other cells")
    if not found and any(before[key] != after[key] for key in ("results", "claims")):
        found.append("other results")
    return "; ".join(found)
