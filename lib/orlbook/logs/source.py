"""The user's own table, which a log keeps beside its tensors."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, suggest

# Given the places of some columns, it yields their rows in chunks.
Loader = Callable[[list[int]], Iterable[pd.DataFrame]]
_HELD_BYTES, _SAMPLED_ROWS = 2**25, 2**20


@dataclass(frozen=True, eq=False)
class SourceTable:
    """The table that a log was read from, seen through the log's rows.

    A DataFrame is held as it was at the read, whatever is done to it later. A file's columns are
    loaded when they are first asked for, as pandas reads them with the log's decimal mark.

    Attributes:
        names: Every header, used or not.
        used: The headers behind each of our columns, such as `state` or `allowed_call`.
        n_rows: The length of the whole source, including rows that are not in the log.
        ordered: False if the source's order and index are unknown, so that nothing can be
            matched with its rows.
    """

    # `_rows` and `_dropped` count in what `load` gives. For a saved log that is only some of the
    # source's rows, which stood at `places`.
    names: Sequence[str]
    used: Mapping[str, Sequence[str]]
    n_rows: int
    load: Loader = field(repr=False)
    _rows: np.ndarray | None = field(default=None, repr=False)
    _dropped: np.ndarray | None = field(default=None, repr=False)
    places: np.ndarray | None = field(default=None, repr=False)
    ordered: bool = True
    _loaded: dict[str, pd.Series] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self._n_loaded if self._rows is None else len(self._rows)

    @property
    def roles(self) -> dict[str, str | None]:
        """Each header's role, or None if it is unused. Of several roles, `state` wins."""
        roles = {header: role for role, headers in self.used.items() for header in headers}
        return (
            dict.fromkeys(self.names) | roles | dict.fromkeys(self.used.get("state", ()), "state")
        )

    @property
    def positions(self) -> np.ndarray:
        """[R], where each row stands in the source, from 0."""
        return self._taken if self.places is None else self.places[self._taken]

    @property
    def index(self) -> pd.Index:
        """[R], each row's label in the source's index."""
        return self.select([*self._loaded, *self.names][:1]).index

    @property
    def dropped(self) -> "SourceTable | None":
        """The rows that `drop_missing` left out, if any."""
        return None if self._dropped is None else replace(self, _rows=self._dropped, _dropped=None)

    def select(self, names: Sequence[str]) -> pd.DataFrame:
        """Some columns, with the cells and the index that the user sees in pandas.

        Args:
            names: Headers. One call for several reads a file once.

        Returns:
            One row for each of the log's, in its order.

        Raises:
            InputError: If there is no such column, or a large file has changed since the read.
        """
        for name in set(names) - set(self.names):
            raise InputError(f"the log has no column {name!r}. {suggest(str(name), self.names)}")
        if not names:
            return pd.DataFrame(index=self.index)
        places = [i for i, x in enumerate(self.names) if x in names and x not in self._loaded]
        if places and self._n_loaded > _SAMPLED_ROWS > 4 * len(self):
            return self._sample(names)
        if places:
            self._loaded.update(pd.concat(self._chunks(places)).items())
        frame = pd.concat([self._loaded[name] for name in names], axis=1)
        return frame if self._rows is None else frame.iloc[self._rows]

    def take(self, rows: np.ndarray | slice) -> "SourceTable":
        """The same table, seen through some of these rows."""
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return replace(self, _rows=self._taken[rows])

    def drop(self, lacking: np.ndarray) -> "SourceTable":
        """Move the rows of an [R] mask to `dropped`."""
        return replace(self, _rows=self._taken[~lacking], _dropped=self._taken[lacking])

    @property
    def _n_loaded(self) -> int:
        return self.n_rows if self.places is None else len(self.places)

    @property
    def _taken(self) -> np.ndarray:
        return np.arange(self._n_loaded) if self._rows is None else self._rows

    def _chunks(self, places: list[int]) -> Iterator[pd.DataFrame]:
        n_rows = 0
        for chunk in self.load(places):
            yield chunk.set_axis([self.names[i] for i in places], axis=1)
            n_rows += len(chunk)
        if n_rows != self._n_loaded:
            raise InputError("pandas finds other rows in the log's file. Pass a DataFrame instead.")

    def _sample(self, names: Sequence[str]) -> pd.DataFrame:
        """A few rows of a large table, without ever holding the others."""
        rows, back = np.unique(self._taken, return_inverse=True)
        start, parts = 0, []
        for chunk in self._chunks([i for i, x in enumerate(self.names) if x in names]):
            parts.append(chunk.iloc[rows[(rows >= start) & (rows < start + len(chunk))] - start])
            if (start := start + len(chunk)) > rows[-1]:
                break
        return pd.concat(parts).iloc[back][list(names)]


def frame_loader(frame: pd.DataFrame) -> Loader:
    """From pandas 3 on, a shallow copy keeps its values when the original is written to."""
    return partial(_columns_of, frame.copy(deep=int(pd.__version__.partition(".")[0]) < 3))


def _columns_of(frame: pd.DataFrame, places: list[int]) -> list[pd.DataFrame]:
    return [frame.iloc[:, places]]


class Snapshot:
    """A file or a folder as it is now. A small file is `held`; anything else must not change."""

    def __init__(self, path: Path) -> None:
        self._path, self._packed = path.resolve(), path.suffix.lower() == ".gz"
        self._stamps = self._stamp()
        small = path.is_file() and path.stat().st_size <= _HELD_BYTES
        self.held = path.read_bytes() if small else None

    def unchanged(self) -> Path:
        if self._stamp() != self._stamps:
            raise InputError(f"{self._path} has changed or gone since it was read. Read it again.")
        return self._path

    def open(self) -> Any:
        """Its bytes, unpacked if it is gzipped."""
        if self.held is None:
            return (gzip.open if self._packed else open)(self.unchanged(), "rb")
        return gzip.open(io.BytesIO(self.held)) if self._packed else io.BytesIO(self.held)

    def text(self, encoding: str) -> IO[str]:
        return io.TextIOWrapper(self.open(), encoding)

    def _stamp(self) -> list[tuple[Path, int, int]]:
        files = (x for x in sorted([self._path, *self._path.rglob("*")]) if x.is_file())
        return [(x, x.stat().st_size, x.stat().st_mtime_ns) for x in files]
