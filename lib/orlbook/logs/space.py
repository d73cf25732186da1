"""What a state or an action is: named columns, and the way between their values and a tensor."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook.logs.cells import TEXT, Cells, is_numeric, parse
from orlbook.logs.labels import moments, plain, positions

UNSEEN = -1
# The words that `pd.read_csv` takes for a missing value by default, but for the rare ones.
_LOST = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a state or of an action.

    Attributes:
        name: The table's own header.
        kind: `number` or `label`.
        labels: For a label, what each code stands for; None if codes stand for themselves. For a
            number, None unless it is a flag: then how the table wrote 0 and 1, as in no and yes.
        decimal: The decimal mark of its text, if the table had one. It plays no part in `==`.
    """

    name: str
    _: KW_ONLY
    kind: Literal["number", "label"] = "number"
    labels: np.ndarray | None = None
    decimal: str | None = field(default=None, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.name, self.kind, None if self.labels is None else tuple(self.labels.tolist())

    @property
    def is_flag(self) -> bool:
        return self.kind == "number" and self.labels is not None

    def _values(self, codes: np.ndarray) -> Any:
        if self.labels is None:
            return codes
        known = codes >= 0
        values = self.labels[np.where(known, codes, 0).astype(np.intp)]
        return values if known.all() else pd.Series(values, dtype=object).where(known).to_numpy()

    def _codes(self, values: pd.Series, reader: str) -> np.ndarray:
        """Floats: NaN for a missing value, and `UNSEEN` for a label that is not among ours."""
        numbers, gaps = self.read(values)
        if (wrong := ~np.isfinite(numbers) & ~gaps).any():
            raise InputError(
                f"{reader} takes numbers in the column {self.name!r}, and was given "
                f"{values[wrong].tolist()[0]!r}, which is text or is not finite."
            )
        if self.kind == "label" and self.labels is not None and self.labels.dtype == object:
            self._check_lost(values.infer_objects(), reader)
            lost = set(_LOST).intersection(self.labels) if values.hasnans else ()
            if lost and not values.isin(lost).any():
                warnings.warn(
                    f"{self.name!r} has missing values, and pandas makes those of its label "
                    f"{min(lost)!r}. If it did, load the table with keep_default_na=False.",
                    stacklevel=2,
                )
        return numbers

    def _check_lost(self, values: pd.Series, reader: str) -> None:
        """Refuse a number or a date whose spelling told which label it is."""
        labels, given = pd.Series(self.labels), ""
        dated = values.dtype.kind == "M" and values.count()
        if is_numeric(values):
            numbers = pd.to_numeric(labels, errors="coerce").astype(float)
            shared = numbers[numbers.duplicated() & numbers.isin(values) & (numbers.abs() < 2**53)]
            if len(shared):
                labels = labels[numbers == shared.iloc[0]]
                given = f"the number {shared.iloc[0]:.15g}"
        elif dated and moments(labels.astype(str)).isna().all():
            given = "dates"
        if given:
            raise InputError(
                f"{reader} was given {given} in {self.name!r}, whose labels are text such as "
                f"{labels[:3].tolist()}. Load it as text, as with dtype={{{self.name!r}: str}}."
            )

    def read(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Code cells as those of the log's table were.

        Args:
            values: [n] numbers, labels or text.

        Returns:
            [n] codes, and which cells were missing. A NaN that was not missing is unreadable.
        """
        if is_numeric(values):
            return self._read_each(values)
        rows, distinct = pd.factorize(values, use_na_sentinel=False)
        codes, gaps = self._read_each(pd.Series(distinct))
        return codes[rows], gaps[rows]

    def _read_each(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        gaps = values.isna().to_numpy(copy=True)
        is_text = np.zeros(len(values), bool)
        if not is_numeric(values):
            values = values.astype(object)
            is_text[:] = [isinstance(x, str) for x in values]
        numbers = pd.to_numeric(values.mask(is_text), errors="coerce")
        numbers = numbers.to_numpy(float, na_value=np.nan, copy=True)
        if is_text.any():
            codes, text = pd.factorize(values[is_text].astype(TEXT).str.strip())
            cells = Cells(codes, pd.Series(text), parse(pd.Series(text), self.decimal))
            flagged = cells.words & (self.kind == "number" or self.labels is None)
            numbers[is_text] = np.where(flagged, cells.flags, cells.numbers)[codes]
            gaps[is_text] = cells.gaps[codes]
        if self.kind == "number" or self.labels is None:
            return numbers, gaps
        if self.labels.dtype.kind in "if" and is_text.any():
            values = values.mask(is_text & (np.abs(numbers) < 2**53), numbers)
        places = positions(values.to_numpy(), self.labels)
        gaps &= places < 0
        return np.where(gaps, np.nan, places), gaps


@dataclass(frozen=True, eq=False)
class Space:
    """The columns of a log's states, or of its actions.

    A discrete space is held as [n] integers. Any other is held as [n, d] floats, with a label as
    its code and a missing value as NaN.

    Attributes:
        columns: In the order of the tensor.
        discrete: Whether a point is one integer.
        labels: In a discrete space, what each integer stands for: [L], or [L, k] over k columns.
            None if integers stand for themselves.
    """

    columns: tuple[Column, ...]
    _: KW_ONLY
    discrete: bool = False
    labels: np.ndarray | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Space)
            and (self.discrete, self.columns) == (other.discrete, other.columns)
            and np.array_equal(np.asarray(self.labels), np.asarray(other.labels))
        )

    def __hash__(self) -> int:
        return hash(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_named(self) -> bool:
        """False for `state`, `state_0` and the like, which are matched by position."""
        return not all(map(_is_default, self.names))

    @property
    def is_mixed(self) -> bool:
        """Whether labels stand among the floats."""
        return not self.discrete and any(column.kind == "label" for column in self.columns)

    def to_frame(self, x: Tensor) -> pd.DataFrame:
        """The numbers and labels that points stand for.

        Args:
            x: Points of this space, [n] or [n, d].

        Returns:
            A column for each of `columns`, with NaN where a value is missing.
        """
        held = x.cpu().numpy()
        if self.discrete:
            rows = (held if self.labels is None else self.labels[held]).reshape(len(held), -1)
            values = list(rows.T)
        else:
            values = [column._values(held[:, i]) for i, column in enumerate(self.columns)]
        return pd.DataFrame(dict(enumerate(values))).infer_objects().set_axis(self.names, axis=1)

    def from_frame(self, frame: pd.DataFrame, *, reader: str = "this") -> Tensor:
        """Points of this space from a table's values.

        Args:
            frame: Its columns are found by name, and others are ignored. If either side has no
                names, they are taken in order.
            reader: Who needs them, for messages.

        Returns:
            [n] integers or [n, d] floats. A label that this space lacks becomes -1.

        Raises:
            InputError: If a column is missing, or holds text where a number belongs.
        """
        parts = [frame.iloc[:, i] for i in self.find(list(frame.columns), reader=reader)]
        if self.labels is not None and self.labels.ndim == 1:
            lone = replace(self.columns[0], kind="label", labels=self.labels)
            return torch.as_tensor(lone._codes(parts[0], reader)).nan_to_num(UNSEEN).long()
        if self.labels is not None:
            rows = np.column_stack([part.to_numpy(object) for part in parts])
            return torch.as_tensor(positions(rows, self.labels))
        pairs = zip(self.columns, parts, strict=True)
        codes = torch.as_tensor(np.column_stack([x._codes(part, reader) for x, part in pairs]))
        if self.discrete and not (codes == codes.round()).all():
            raise InputError(f"{reader} takes whole numbers or labels in {self.names[0]!r}.")
        return codes[:, 0].long() if self.discrete else codes

    def from_space(self, other: "Space", x: Tensor, *, reader: str = "this") -> Tensor:
        """Points of this space from those of another, such as a second log's.

        Args:
            other: Its columns are matched with ours as in `from_frame`.
            x: Points of `other`.
            reader: Who needs them, for messages.

        Returns:
            The same points, as this space holds them, on the device of `x`.

        Raises:
            InputError: As `from_frame` does.
        """
        if self is other or self == other:
            return x
        found = self.find(other.names, reader=reader)
        numbers = [*self.columns, *(other.columns[i] for i in found)]
        if all(column.kind == "number" for column in numbers):
            return x if found == list(range(len(other.columns))) else x[:, found]
        return self.from_frame(other.to_frame(x), reader=reader).to(x.device)

    def find(self, headers: Sequence[object], *, reader: str = "this") -> list[int]:
        """Match our columns with a table's.

        Args:
            headers: The table's. If they or ours are no real names, they are taken in order.
            reader: Who needs them, for messages.

        Returns:
            Where each of our columns stands among them.

        Raises:
            InputError: If one is missing.
        """
        found = [find_header(name, headers, reader) for name in self.names]
        stem = plain(self.names[0]).rstrip("0123456789")
        longer = sum(plain(x).rstrip("0123456789") == stem for x in headers) > len(self.columns)
        if None not in found and (self.is_named or not longer):
            return [i for i in found if i is not None]
        unnamed = all(not isinstance(x, str) or _is_default(x) for x in headers)
        if unnamed or not self.is_named:
            if len(headers) == len(self.columns):
                return list(range(len(headers)))
            raise InputError(
                f"{reader} takes {len(self.columns)} columns, [n, {len(self.columns)}] "
                f"({', '.join(self.names[:30])}), and was given {len(headers)}."
            )
        missing = [name for name, i in zip(self.names, found, strict=True) if i is None]
        spare = [str(x) for i, x in enumerate(headers) if i not in found]
        raise InputError(
            f"{reader} needs the column{'s' * (len(missing) > 1)} {', '.join(map(repr, missing))}, "
            f"and was given {', '.join(repr(str(x)) for x in headers[:30])}."
            + (f" {hint}" if (hint := suggest(missing[0], spare)).startswith("Did") else "")
        )


class Codebook:
    """The way back from what a log holds in one column to the cells of the user's table.

    Attributes:
        logged: The cells of the log's own rows.
    """

    def __init__(
        self, column: Column, held: pd.Series, cells: pd.Series, later: pd.Series | None
    ) -> None:
        """`held` are the log's values, and `cells` and `later` the table's state and next state."""
        self._column, self._cells, self._later = column, cells, later
        self._held, self._codes = column.read(held)[0], column.read(cells)[0]
        # pandas loses some labels, such as None, so only the cells that it kept can disagree.
        kept = self._found(self._codes)
        agree = np.array_equal(self._codes[kept], self._held[kept])
        self._codes = self._held if agree else self._codes
        self.logged = cells if agree else self.cells_for(held)

    def cells_for(self, values: pd.Series) -> pd.Series:
        """A value that the table never had, as in a simulation, stays as it is."""
        if is_numeric(self._cells) and self._column.labels is None:
            with suppress(ValueError, TypeError), np.errstate(invalid="ignore"):
                cast = values.astype(self._cells.dtype)
                if cast.astype(float).equals(values.astype(float)):
                    return cast
            return values
        places = self._book.index.get_indexer(pd.Index(self._column.read(values)[0]))
        known = (places >= 0) | values.isna().to_numpy()
        cells = self._book.reset_index(drop=True).reindex(places).set_axis(values.index)
        if known.all() or self._column.labels is None:
            return cells if known.all() else values
        return cells.astype(object).where(known, values)

    @cached_property
    def _book(self) -> pd.Series:
        """The first cell for each code."""
        book = self._cells.set_axis(self._codes)
        if self._later is not None:
            codes = self._column.read(self._later)[0]
            if (new := self._found(codes) & ~np.isin(codes, self._codes)).any():
                book = pd.concat([book, self._later.set_axis(codes)[new]])
        return book[~book.index.duplicated()]

    def _found(self, codes: np.ndarray) -> np.ndarray:
        return np.isfinite(codes) & (self._column.labels is None or codes != UNSEEN)


def find_header(name: str, headers: Sequence[object], reader: str) -> int | None:
    """The position of a column: by its exact name or else whatever the case and spacing."""
    exact = [i for i, header in enumerate(headers) if header == name]
    alike = [i for i, x in enumerate(headers) if plain(x) == plain(name) != ""]
    if len(found := exact or alike) > 1:
        raise InputError(f"{reader} needs one column {name!r}, and was given {len(found)}.")
    return found[0] if found else None


def _is_default(name: str) -> bool:
    return bool(re.fullmatch(r"(state|action)\d*", plain(name)))


def space_of(
    role: str, x: Tensor, labels: np.ndarray | None, columns: Sequence[Column] | None
) -> Space:
    """Columns that do not fit the tensor, as after `replace(log, state=...)`, are passed over."""
    discrete = not x.is_floating_point()
    width = x.shape[1] if x.ndim > 1 else 1 if labels is None else labels[:1].size
    if columns is None or len(columns) != width:
        single = discrete and width == 1
        columns = [Column(role if single else f"{role}_{i}") for i in range(width)]
    return discrete_space(columns, labels) if discrete else Space(tuple(columns))


def discrete_space(names: Sequence[str | Column], labels: np.ndarray | None) -> Space:
    parts = [labels] if labels is None or labels.ndim == 1 else map(pd.unique, labels.T)
    pairs = zip((x if isinstance(x, Column) else Column(x) for x in names), parts, strict=True)
    columns = [replace(column, kind="label", labels=own) for column, own in pairs]
    return Space(tuple(columns), discrete=True, labels=labels)


def columns_to_json(columns: Sequence[Column] | None) -> list[dict[str, Any]] | None:
    return None if columns is None else [dict(vars(column)) for column in columns]


def columns_from_json(items: Sequence[Mapping[str, Any]] | None) -> tuple[Column, ...] | None:
    def column(labels: list[Any] | None, **others: Any) -> Column:
        known = None if labels is None else pd.Series(labels, dtype=object).infer_objects()
        return Column(labels=None if known is None else np.asarray(known), **others)

    return None if items is None else tuple(column(**item) for item in items)


def is_id(n_labels: int, n_rows: int) -> bool:
    """Whether so many rows have a label of their own that the column is no feature."""
    return n_rows >= 100 and n_labels > 0.9 * n_rows
