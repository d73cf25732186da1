"""The user's own table, which a log keeps beside its tensors."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, suggest

Loader = Callable[[list[int]], pd.DataFrame]
_HELD_BYTES = 2**25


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

    # `_rows` and `_dropped` count in what `_load` gives. For a saved log that is only some of the
    # source's rows, which stood at `_places`.
    names: Sequence[str]
    used: Mapping[str, Sequence[str]]
    n_rows: int
    _load: Loader = field(repr=False)
    _rows: np.ndarray | None = field(default=None, repr=False)
    _dropped: np.ndarray | None = field(default=None, repr=False)
    _places: np.ndarray | None = field(default=None, repr=False)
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
        return self._taken if self._places is None else self._places[self._taken]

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
        if places := [i for i, x in enumerate(self.names) if x in names and x not in self._loaded]:
            frame = self._load(places)
            if len(frame) != self._n_loaded:
                raise InputError("pandas finds other rows in the log's file. Pass a DataFrame.")
            self._loaded.update({self.names[i]: frame.iloc[:, j] for j, i in enumerate(places)})
        columns = [self._loaded[name] for name in names]
        frame = pd.concat(columns, axis=1, ignore_index=True).set_axis(list(names), axis=1)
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
        return self.n_rows if self._places is None else len(self._places)

    @property
    def _taken(self) -> np.ndarray:
        return np.arange(self._n_loaded) if self._rows is None else self._rows


def frame_loader(frame: pd.DataFrame) -> Loader:
    """From pandas 3 on, a shallow copy keeps its values when the original is written to."""
    return _FrameLoader(frame.copy(deep=int(pd.__version__.partition(".")[0]) < 3))


@dataclass(frozen=True, eq=False)
class _FrameLoader:
    frame: pd.DataFrame

    def __call__(self, places: list[int]) -> pd.DataFrame:
        return self.frame.iloc[:, places]


class Snapshot:
    """A file or a folder as it is now. A small file is held; anything else must not change."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._stamps = self._stamp()
        small = path.is_file() and path.stat().st_size <= _HELD_BYTES
        self._bytes = path.read_bytes() if small else None

    def open(self) -> io.BytesIO | Path:
        if self._bytes is not None:
            return io.BytesIO(self._bytes)
        if self._stamp() != self._stamps:
            raise InputError(f"{self._path} has changed or gone since it was read. Read it again.")
        return self._path

    def _stamp(self) -> list[tuple[Path, int, int]]:
        files = (x for x in sorted([self._path, *self._path.rglob("*")]) if x.is_file())
        return [(x, x.stat().st_size, x.stat().st_mtime_ns) for x in files]
