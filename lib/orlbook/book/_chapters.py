"""Finding the chapters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jupytext
from nbformat import NotebookNode

from orlbook._errors import InputError, suggest

PRESETS = ("smoke", "default", "paper")
LONG_RUNS = "benchmarks/half_cheetah"
_SOURCES = "notebooks/[0-9][0-9]_*.py"


@dataclass(frozen=True)
class Chapter:
    """`book` is a folder that holds `notebooks/` and `params/`."""

    book: Path
    name: str

    @property
    def source(self) -> Path:
        return self.book / "notebooks" / f"{self.name}.py"

    @property
    def stored(self) -> Path:
        return self.source.with_suffix(".ipynb")

    @property
    def title(self) -> str:
        heading = re.search(r"^# # (.+)$", self.source.read_text(encoding="utf-8"), re.MULTILINE)
        return heading[1] if heading else ""

    def preset(self, name: str) -> Path:
        return self.book / "params" / name / f"{self.name}.yaml"

    def read(self) -> NotebookNode:
        """The unexecuted notebook, with cell ids that are the same on every read."""
        notebook = jupytext.read(self.source)
        notebook.metadata.pop("jupytext", None)
        for number, cell in enumerate(notebook.cells):
            cell.id = f"cell-{number}"
            cell.metadata = {k: v for k, v in cell.metadata.items() if k in ("tags", "jupyter")}
        return notebook


def find_book() -> Path:
    """The book that we are working in, or else the one that came with the package."""
    for folder in Path.cwd(), Path.cwd().parent:
        if (folder / "params" / "default").is_dir() and any(folder.glob(_SOURCES)):
            return folder
    return shipped_book()


def shipped_book() -> Path:
    """Inside a wheel, or beside `lib/` in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_book" if (package / "_book").is_dir() else package.parents[1]


def list_chapters(book: Path) -> list[Chapter]:
    return [Chapter(book, path.stem) for path in sorted(book.glob(_SOURCES))]


def choose_chapters(book: Path, names: Sequence[str]) -> list[Chapter]:
    """Chapters named in full or by number, in the book's order. No names means all."""
    chapters = {chapter.name: chapter for chapter in list_chapters(book)}
    chosen = set()
    for name in names:
        matches = {full for full in chapters if Path(name).stem.zfill(2) in (full, full[:2])}
        if not matches:
            raise InputError(f"there is no chapter {name!r}. {suggest(name, chapters)}")
        chosen |= matches
    return [chapter for name, chapter in chapters.items() if name in chosen or not names]
