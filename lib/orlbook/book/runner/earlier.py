"""The runs that an output folder has set aside, in folders with summaries of their own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from orlbook._utils.folders import move, new_earlier_folder
from orlbook.book.runner.layout import RUNS, SUMMARIES, files_of_sweep_run, notebook_file
from orlbook.book.runner.records import Record, chapters_in, sweep_runs_in
from orlbook.book.runner.summaries import summarize


class Shelf:
    """Where one command sets things aside. It is made when it is first needed."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._folder: Path | None = None

    def take(self, files: Iterable[str]) -> Path:
        self._folder = self._folder or new_earlier_folder(self._out)
        move(files, self._out, self._folder)
        _describe(self._folder)
        return self._folder


def take_back(runs: Iterable[str], earlier: Path, out: Path) -> None:
    """Finished runs of a sweep return, in place of any failed attempt at them."""
    for run in runs:
        (out / RUNS / notebook_file(run, failed=True)).unlink(missing_ok=True)
        move(files_of_sweep_run(run), earlier, out)
    _describe(earlier)
    for emptied in earlier / RUNS, earlier:
        with suppress(OSError):
            emptied.rmdir()


def _describe(folder: Path) -> None:
    records = [*chapters_in(folder).values(), *sweep_runs_in(folder).values()]
    records.sort(key=lambda x: (x["chapter"], repr(x["parameters"]), x["notebook"]))
    if records:
        summarize(folder, records, varied=_varied(records))
    else:
        for name in SUMMARIES:
            (folder / name).unlink(missing_ok=True)


def _varied(records: Sequence[Record]) -> list[str]:
    """The names in the runs' grids, and any other parameter that tells a notebook's runs apart."""
    values = defaultdict(set)
    for record in records:
        for name, value in record["parameters"].items():
            values[record["chapter"], name].add(repr(value))
    grids = (name for record in records for name in record.get("grid", ()))
    return list(dict.fromkeys([*grids, *(name for (_, name), x in values.items() if len(x) > 1)]))
