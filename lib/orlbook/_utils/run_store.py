"""The runs that an output folder holds, and the one rule by which they are reused or replaced.

A run is known by its recipe, and stands while the library and the inputs that made it are
unchanged. Whatever a command would replace is first moved to a new `earlier_N/` in the folder.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from orlbook._utils.files import discard_partial, write_text
from orlbook._utils.folders import earlier_folders, holding, move, new_earlier_folder, notice

LOCK = ".run.lock"
RUNS = "runs"
PACKAGE = Path(__file__).resolve().parents[1]
DATA_SUFFIXES = (".npz", ".gz", ".csv", ".json")


@dataclass(frozen=True, eq=False)
class StoredRun:
    """
    Attributes:
        name: Stands for its recipe.
        files: Relative to the folder. They are moved in this order, so its record comes last.
        record: What the tables say of it, with the `sources_hash` of the library that made it.
        failed: It gave no result, so it replaces none, and is repeated.
    """

    name: str
    files: Sequence[str]
    record: Mapping[str, Any]
    failed: bool = False


class RunStore(ABC):
    """A folder's runs, and the tables that list them. A subclass gives the layout of its files."""

    tables: ClassVar[Sequence[str]]

    def __init__(self, folder: Path) -> None:
        self.folder, self.runs = folder, list[StoredRun]()
        self._sources = sources_hash()
        self._earlier: Path | None = None
        self._aside: list[StoredRun] = []

    @abstractmethod
    def read(self, folder: Path) -> list[StoredRun]:
        """The runs in the store's folder, or in one of its `earlier_N`."""

    @abstractmethod
    def write_tables(
        self, folder: Path, runs: Sequence[StoredRun], outdated: Mapping[str, str]
    ) -> None:
        """`outdated` says, by a run's name, why its result no longer stands."""

    @abstractmethod
    def changed_input(self, run: StoredRun) -> str | None:
        """The name of an input that is no longer what the run read."""

    def belongs(self, run: StoredRun) -> bool:
        """Whether this command's tables can list the run. If not, it is set aside."""
        return True

    @contextmanager
    def open(self, reusable: Collection[str], *, reuse_stale: bool = False) -> Iterator[set[str]]:
        """Hold the folder. Yields those of the `reusable` names that need not be run."""

        def usable(run: StoredRun) -> bool:
            return not run.failed and (reuse_stale or not self._change_since(run))

        with holding(self.folder, LOCK):
            self.runs = self.read(self.folder)
            for name in self.tables:
                discard_partial(self.folder / name)
            self._set_aside([run for run in self.runs if not self.belongs(run)])
            missing = {*reusable} - {run.name for run in self.runs if usable(run)}
            for earlier in earlier_folders(self.folder) if missing else ():
                held = self.read(earlier)
                if found := {x.name: x for x in held if x.name in missing and usable(x)}:
                    self._take_back([*found.values()], held, earlier)
                    missing -= found.keys()
            stale = [why for name, why in self._outdated().items() if name in missing]
            _count(stale, "To be repeated, as stale runs are not being reused.")
            self._write_tables()
            try:
                yield {*reusable} - missing
            finally:
                self._write_tables()
                _count(self._outdated().values(), "See the column `outdated`.")
                if self._earlier:
                    notice(f"what {self.folder} held before is in {self._earlier}.")

    def add(self, run: StoredRun, texts: Mapping[str, str]) -> None:
        """Store a run that has ended. `texts` are those of its files that are yet to be written."""
        self._make_room([run], texts)
        for name, text in texts.items():
            discard_partial(self.folder / name)
            write_text(self.folder / name, text)
        self.runs.append(run)
        self._write_tables()

    def _change_since(self, run: StoredRun) -> str | None:
        if name := self.changed_input(run):
            return f"{name} has changed"
        return None if run.record["sources_hash"] == self._sources else "the library has changed"

    def _outdated(self) -> dict[str, str]:
        failures = {x.name: f"a later run failed: {x.files[0]}" for x in self.runs if x.failed}
        results = (run for run in self.runs if not run.failed)
        reasons = {run.name: failures.get(run.name) or self._change_since(run) for run in results}
        return {name: why for name, why in reasons.items() if why}

    def _write_tables(self) -> None:
        self.write_tables(self.folder, self.runs, self._outdated())

    def _make_room(self, new: Sequence[StoredRun], files: Iterable[str]) -> None:
        failed = {run.name: run.failed for run in new}
        old = [x for x in self.runs if x.name in failed and (x.failed or not failed[x.name])]
        self._set_aside(old, files)

    def _set_aside(self, runs: Sequence[StoredRun], files: Iterable[str] = ()) -> None:
        """One command fills one `earlier_N`, which has tables of its own."""
        files = [*(name for run in runs for name in run.files), *files]
        if not runs and not any((self.folder / name).exists() for name in files):
            return
        if not self._earlier or any((self._earlier / name).exists() for name in files):
            self._earlier, self._aside = new_earlier_folder(self.folder), []
        if runs:
            self._aside += runs
            self.write_tables(self._earlier, self._aside, {})
        move(files, self.folder, self._earlier)
        self.runs = [run for run in self.runs if run not in runs]

    def _take_back(self, runs: list[StoredRun], held: list[StoredRun], earlier: Path) -> None:
        files = [name for run in runs for name in run.files]
        self._make_room(runs, files)
        move(files, earlier, self.folder)
        self.runs += runs
        self._write_tables()
        notice(f"took back {len(runs)} of this command's runs from {earlier}.")
        if left := [run for run in held if run not in runs]:
            self.write_tables(earlier, left, {})
            return
        for name in self.tables:
            (earlier / name).unlink(missing_ok=True)
        for emptied in earlier / RUNS, earlier:
            with suppress(OSError):
                emptied.rmdir()


def sources_hash() -> str:
    """Of the library's code and bundled data. A wheel, with its chapters, gives a clone's."""
    suffixes = ".py", ".cpp", ".h", ".html", *DATA_SUFFIXES
    files = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*") if path.suffix in suffixes)
    ours = (x for x in files if not any(part.startswith((".", "_book")) for part in x.parts))
    return hash_of({path.as_posix(): hash_of_file(PACKAGE / path) for path in ours})


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _count(reasons: Iterable[str], consequence: str) -> None:
    for why, count in Counter(reasons).items():
        notice(f"{count} {'run is' if count == 1 else 'runs are'} stale: {why}. {consequence}")
