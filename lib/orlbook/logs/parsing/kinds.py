"""Whether a column of a state or an action holds numbers, labels or flags, and its coding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.logs.cells import Cells, as_flags, compact, is_numeric, joined, trimmed
from orlbook.logs.labels import plain
from orlbook.logs.parsing import keys
from orlbook.logs.parsing.table import Table
from orlbook.logs.space import Column, is_id

# With more distinct numbers than this, a column is a measurement however they are spelled.
MANY = 20
_COMPARED = 10_000
_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))


@dataclass(frozen=True)
class Coded:
    """States or actions as a log holds them. `values` has an array for each side that was given."""

    values: list[np.ndarray]
    labels: np.ndarray | None
    columns: tuple[Column, ...] | None


@dataclass(frozen=True)
class _Feature:
    """One column, followed by its column of next states if there is one."""

    table: Table
    sides: Sequence[pd.Series]
    cells: pd.Series

    @property
    def name(self) -> str:
        return str(self.sides[0].name)

    @property
    def kind(self) -> str | None:
        return self.table.kinds.get(self.name)

    def by_side(self, rows: np.ndarray) -> Iterator[tuple[pd.Series, np.ndarray]]:
        return zip(self.sides, np.split(rows, len(self.sides)), strict=True)

    def reject(self, bad: np.ndarray, problem: str) -> None:
        for side, rows in self.by_side(bad):
            self.table.reject(side, rows, problem)

    def reject_long(self, bad: np.ndarray) -> None:
        advice = f"Say what the column holds: {self.option('label')}, or 'number'."
        self.reject(bad, f"{{}} has more digits than a number keeps. {advice}")

    def note(self, cells: pd.Series, read_as: str, other: str) -> None:
        self.table.notes.append(
            f"The column {self.name!r} holds {cells.iloc[0]!r}, and is read as {read_as}s. "
            f"If that is wrong, use {self.option(other)}."
        )

    def option(self, kind: str) -> str:
        return option("kinds", {self.name: kind})


def is_continuous(numbers: np.ndarray) -> bool:
    distinct = pd.unique(numbers[np.isfinite(numbers)])
    return len(distinct) > MANY and not keys.is_whole(distinct).all()


def code_states(
    table: Table, parts: list[pd.Series], after: list[pd.Series], given: np.ndarray
) -> Coded:
    """States, and next states in the same coding. One that is not `given` repeats its state."""

    def feature(*sides: pd.Series) -> _Feature:
        cells = joined(sides) if after else sides[0]
        if after and not given.all():
            rows = np.arange(len(given))
            cells = compact(cells.iloc[np.concatenate([rows, rows + len(rows) * given])])
            cells = as_flags(cells) if sides[0].dtype.kind == "b" else cells
        return _Feature(table, sides, cells)

    sides = [parts, after] if after else [parts]
    features = (feature(*pair) for pair in zip(*sides, strict=True))
    if _is_lone(table, "state", parts):
        return _lone(next(features), "state")
    single = all(part.dtype == np.float32 for part in parts + after) and (given.all() or not after)
    values = np.empty((len(sides) * len(given), len(parts)), np.float32 if single else float)
    columns = []
    for i, one in enumerate(features):
        values[:, i], column = _understood(one, lone=False)
        columns.append(column)
    return Coded(np.split(values, len(sides)), None, _remembered(table, "state", columns))


def code_actions(table: Table, parts: list[pd.Series]) -> Coded:
    """Several columns are one discrete action if any holds labels or flags, and else a vector."""
    features = [_Feature(table, [table.filled(part)], part) for part in parts]
    if _is_lone(table, "action", parts):
        return _lone(features[0], "action")
    values, columns = zip(*(_understood(one, lone=False) for one in features), strict=True)
    for one, numbers in zip(features, values, strict=True):
        one.reject(np.isnan(numbers), keys.AMONG_NUMBERS)
    whole = [keys.is_whole(numbers).all() for numbers in values]
    undeclared = all(one.kind != "number" for one in features)
    labeled = [column.name for column in columns if column.kind == "label"]
    flagged = len(parts) > 1 and all(whole) and undeclared and any(x.is_flag for x in columns)
    if labeled or flagged:
        for one, numbers in zip(features, values, strict=True):
            one.reject(
                ~keys.is_whole(numbers) | (one.kind == "number"),
                f"{{}} is a quantity, but {''.join(labeled[:1])!r} holds labels, and an action is "
                "discrete in all its columns or in none. If each value is a choice of its own, "
                f"say so with {one.option('label')}.",
            )
        ranked = [keys.labeled(table, part) for part in parts]
        codes, labels = keys.combined(ranked)
        pairs = zip(features, ranked, strict=True)
        own = tuple(Column(one.name, kind="label", labels=x) for one, (_, x) in pairs)
        return Coded([codes], labels if len(parts) > 1 else ranked[0][1], own)
    if len(parts) > 1 and all(whole) and undeclared:
        table.notes.append(
            "The action's columns hold whole numbers, and are read as a continuous action. If they "
            f"are choices, say so with {features[0].option('label')}."
        )
    dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else float
    return Coded([np.stack(values, 1, dtype=dtype)], None, _remembered(table, "action", columns))


def next_given(
    table: Table, parts: list[pd.Series], after: list[pd.Series], last: np.ndarray
) -> np.ndarray:
    """False where a next state is wholly blank, or is a word such as END after a last row."""
    blank, ended, numbered = np.ones_like(last), np.zeros_like(last), False
    for part, following in zip(parts, after, strict=True):
        blank &= table.gaps(following)
        if is_numeric(part) or not ((own := table.cells(part)).words.any() or own.gaps.all()):
            numbered = True
            if not is_numeric(following):
                cells = table.cells(following)
                ended |= last & (cells.words & np.isnan(cells.flags))[cells.codes]
    if not numbered:
        blank = np.logical_and.reduce([trimmed(part).isna().to_numpy() for part in after])
    return ~(blank | ended)


def _is_lone(table: Table, role: str, parts: list[pd.Series]) -> bool:
    kind = table.kinds.get(str(parts[0].name))
    vector = role in table.vectors and not (role == "action" and kind == "label")
    return len(parts) == 1 and not vector and kind != "number"


def _lone(feature: _Feature, role: str) -> Coded:
    """Whole numbers as they are, labels as codes, and anything else as one column of floats."""
    table, cells, labels = feature.table, feature.cells, None
    if cells.dtype.kind in "biu" and not cells.hasnans:
        values, column = cells.to_numpy(np.int64, copy=True), Column(feature.name)
    else:
        values, column = _understood(feature, lone=True)
        gaps, known = np.isnan(values), column.labels
        numbered = known is None and keys.is_whole(values[~gaps]).all()
        if gaps.any() and (numbered or role == "action"):
            way_out = (
                f" To keep the row, say what the column holds: {feature.option('label')}, "
                "or 'number'."
            ) * (role == "state")
            blank = trimmed(cells).isna().to_numpy()
            feature.reject(blank, "the value is missing." + way_out)
            feature.reject(gaps, keys.AMONG_NUMBERS + way_out)
        values = keys.narrowed(values)
        if column.kind == "label" and known is not None and not gaps.any():
            values, labels = (known[values], None) if known.dtype.kind in "bi" else (values, known)
    if values.dtype.kind == "f":
        values, columns = values[:, None], _remembered(table, role, [column])
    else:
        values = values.astype(np.int64, copy=False)
        columns = _remembered(table, role, [Column(feature.name)])
        columns = columns and (Column(feature.name, kind="label", labels=labels),)
    return Coded(np.split(values, len(feature.sides)), labels, columns)


def _understood(feature: _Feature, *, lone: bool) -> tuple[np.ndarray, Column]:
    """Floats, with a label as its code and a missing value as NaN; and what they stand for."""
    table, column, kind = feature.table, feature.cells, feature.kind
    if (table.gaps(feature.sides[0]) if not lone else trimmed(feature.sides[0]).isna()).all():
        raise InputError(f"{table.source}: the column {feature.name!r} has no value in any row.")
    spellings = np.array([False, True]) if column.dtype.kind == "b" else None
    if kind != "label" and is_numeric(column):
        values = table.floats(column)
        if column.dtype.kind in "iu" and not kind:
            feature.reject_long(np.abs(values) >= 2**53)
    elif kind != "label":
        cells = table.cells(column)
        if not lone and cells.words.any() and not np.isnan(cells.flags[~cells.gaps]).any():
            values, spellings = cells.flags[cells.codes], _spellings(cells)
        elif kind == "number" or not _holds_labels(feature, cells, lone=lone):
            for side, rows in feature.by_side(cells.words[cells.codes]):
                table.reject_words(side, rows)
            for side, codes in feature.by_side(cells.codes):
                table.check_points(side, replace(cells, codes=codes))
            values = cells.numbers[cells.codes]
        else:
            kind = "label"
    if kind == "label":
        codes, labels = keys.labeled(table, column)
        _note_lookalikes(feature, labels)
        return np.where(codes < 0, np.nan, codes), Column(feature.name, kind="label", labels=labels)
    feature.reject(np.isinf(values), "{} is not a finite number.")
    return values, Column(feature.name, labels=spellings)


def _holds_labels(feature: _Feature, cells: Cells, *, lone: bool) -> bool:
    """Whether a column of text is one of labels, or of numbers however they are spelled."""
    numbers = pd.unique(cells.numbers[np.isfinite(cells.numbers)])
    if cells.words.any():
        return _words_are_labels(feature, cells, numbers, lone=lone)
    if not lone:
        long = cells.matching(r"[-+]?\d+") & (np.abs(cells.numbers) >= 2**53)
        feature.reject_long(long[cells.codes])
    if cells.gaps.all() or is_continuous(numbers):
        return bool(cells.gaps.all())
    if lone:
        lost = keys.misspelled(cells)
    elif (lost := cells.matching(keys.PADDED)).any() and not (lost & keys.merged(cells)).any():
        feature.note(cells.text[lost], "number", "label")
        return False
    if lost.any():
        feature.note(cells.text[lost], "label", "number")
    few = len(numbers) <= MANY
    return bool(lost.any() or (lone and few and cells.matching(keys.DECORATED).any()))


def _words_are_labels(feature: _Feature, cells: Cells, numbers: np.ndarray, *, lone: bool) -> bool:
    """Words among numbers are labels in 1, 2, end. In 0.5, #DIV/0!, 2.5 they are a fault."""
    words, many = cells.words, len(numbers) > MANY
    if cells.matching(r"[-+−]?\d{1,3},\d\d\d")[words].all() and (not lone or len(words) > MANY):
        return False
    measured = not keys.is_whole(numbers).all() or (many and not lone)
    errors = cells.matching(r"#[A-Z/0]+[!?]|###+")
    faulty = words if measured and len(numbers) >= words.sum() else errors & (len(numbers) > 0)
    feature.reject(
        faulty[cells.codes],
        "{} stands among numbers. Correct it or, if the column holds labels, say so with "
        f"{feature.option('label')}.",
    )
    _reject_dressed_numbers(feature, cells)
    if len(numbers) > words.sum() and (many or not lone):
        feature.note(cells.text[words], "label", "number")
    elif not lone and is_id(int(words.sum()), len(feature.table.rows)):
        feature.table.notes.append(
            f"The column {feature.name!r} has a label of its own in nearly every row. It is an "
            "id, and no learner or nuisance model uses it."
        )
    return True


def _reject_dressed_numbers(feature: _Feature, cells: Cells) -> None:
    """Many labels that differ only in their number, as $25,800, 40 kg or [0.1 0.2], are amounts."""
    words = cells.words
    if words.sum() <= MANY:
        return
    number = r"[-+−]?(?:\d[\d.,]*(?:[eE][-+]?\d+)?)"
    dressed = cells.matching(rf"(?:[^\w#]|[A-Z]?\$|USD|EUR|GBP)*{number}[^\d@]{{0,12}}") & words
    if cells.text[dressed].str.replace(rf"{number}|[-−\s]", "", regex=True).nunique() > 3:
        dressed[:] = False
    if words.sum() > len(feature.table.rows) / 2:
        dressed |= cells.matching(r"(?s)(?:array\(|tensor\()?[\[(].*\d\.\d.*[\])]")
    if dressed.sum() > 0.9 * words.sum():
        feature.reject(
            dressed[cells.codes],
            "{} seems to be an amount with a unit or in brackets. Write plain numbers, one to a "
            f"column, or say that these are labels with {feature.option('label')}.",
        )


def _note_lookalikes(feature: _Feature, labels: np.ndarray) -> None:
    """Labels that differ only in case, a final stop or Unicode form are often meant as one."""
    seen: dict[str, str] = {}
    for label in map(str, labels[:_COMPARED]):
        other = seen.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            feature.table.notes.append(
                f"The column {feature.name!r} holds both {other!a} and {label!a}, and they are "
                "read as two labels."
            )
            return


def _spellings(cells: Cells) -> np.ndarray:
    """How a column writes false and true. One that it never writes is the other's usual partner."""
    pair: Any = next(pair for pair in _PAIRS if cells.text.str.lower().isin(pair).any())
    written = [max(cells.text[cells.flags == i], default=pair[i]) for i in (0, 1)]
    return np.array(written, dtype=object)


def _remembered(table: Table, role: str, columns: Sequence[Column]) -> tuple[Column, ...] | None:
    """None if the columns say nothing that the tensor does not."""
    names = [plain(column.name) for column in columns]
    usual = names in ([role], [f"{role}{i}" for i in range(len(names))])
    bare = all(column.labels is None for column in columns)
    return None if bare and (usual or role not in table.named) else tuple(columns)
