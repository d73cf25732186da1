"""Keys and labels: numbers where that loses nothing, and text otherwise."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orlbook.logs.cells import GAPS, TEXT, Cells, is_numeric
from orlbook.logs.parsing.table import Table

Ranked = tuple[np.ndarray, np.ndarray]
PADDED = r"[-+]?0\d+"
DECORATED = ".*[% '’\u00a0\u202f].*"
AMONG_NUMBERS = "{} stands among numbers: a value is missing."


def keys(table: Table, column: pd.Series, *, strict: bool = False) -> Ranked:
    """Each row's rank among the distinct keys, and those keys. Ranks ignore the order of rows.

    '1' and '1.0' are one key, unless `strict`.
    """
    codes, distinct = labeled(table, table.filled(column), strict=strict)
    table.reject(column, codes < 0, AMONG_NUMBERS)
    return codes, distinct.astype(np.int64) if distinct.dtype == bool else distinct


def ids(table: Table, parts: Sequence[pd.Series]) -> Ranked:
    """As `keys`, for the columns that name an episode or a group. None may have merged two."""
    ranked = [keys(table, part, strict=True) for part in parts]
    for part, (codes, distinct) in zip(parts, ranked, strict=True):
        if distinct.dtype == object:
            text = pd.Series(distinct, dtype=TEXT).str.lower()
            # Among words NA may be a name, as of Namibia. Among p1 and p2 it is not.
            lacking = text.isin([*GAPS, "none"]) & ((text != "na") | text.str.contains(r"\d").any())
            table.reject(part, lacking.to_numpy(bool)[codes], "{} is no id: the value is missing.")
        problem = (
            "{} is an id that was rounded, so that several may have merged. Export ids as text."
        )
        table.reject(part, _rounded(part), problem)
    if len(ranked) == 1:
        return ranked[0]
    codes, distinct = combined(ranked)
    return codes, np.array(["/".join(map(str, key)) for key in distinct], dtype=object)


def _rounded(column: pd.Series) -> np.ndarray:
    """A spreadsheet shows six digits of an id that has twelve or more, and a float holds 15."""
    if column.dtype.kind in "biumM":
        return np.zeros(0, bool)
    if column.dtype.kind != "f":
        written = column.astype(TEXT).str.fullmatch(r"\s*\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)\s*")
        return written.to_numpy(bool)
    size = np.maximum(np.abs(column.to_numpy(float)), 1)
    unit = 10 ** (np.floor(np.log10(size)) - 5)
    return (size >= 2**53) | ((size >= 1e11) & (size % unit == 0).all())


def labeled(table: Table, column: pd.Series, *, strict: bool = False) -> Ranked:
    """Like `keys`, with -1 for a gap. 'NA' is a fair label among words, and a gap among numbers."""
    if not is_numeric(column):
        cells = table.cells(column)
        if cells.words.any() or cells.gaps.all():
            return cells.ranked((cells.text == "").to_numpy(bool))
        lossy = misspelled(cells) | cells.matching(DECORATED) | np.isinf(cells.numbers)
        if lossy.any() or (strict and merged(cells).any()):
            return cells.ranked(cells.gaps)
        column = pd.Series(cells.numbers[cells.codes])
    codes, distinct = pd.factorize(column, sort=True)
    return codes, narrowed(np.asarray(distinct))


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """As int64 if every number is whole and exact. Flags stay flags."""
    if numbers.dtype.kind == "f" and not (is_whole(numbers) & (np.abs(numbers) < 2**53)).all():
        return numbers.astype(float, copy=False)
    return numbers if numbers.dtype == bool else numbers.astype(np.int64, copy=False)


def is_whole(numbers: np.ndarray) -> np.ndarray:
    return numbers == numbers.round()


def merged(cells: Cells) -> np.ndarray:
    """The spellings that share their number with another."""
    spellings = cells.text.groupby(cells.numbers).transform("nunique")
    return spellings.to_numpy(float, na_value=0) > 1


def misspelled(cells: Cells) -> np.ndarray:
    """The spellings that a number would not keep: 007, twenty digits, and 1.10 beside 1.1."""
    long = cells.matching(r"[-+]?\d+") & (np.abs(cells.numbers) >= 2**53)
    trailing = cells.matching(r".*[.,]\d*[1-9]0+") & ~is_whole(cells.numbers)
    return cells.matching(PADDED) | long | (trailing & merged(cells) if trailing.any() else False)


def combined(parts: Sequence[Ranked]) -> Ranked:
    """Each row's rank among the distinct combinations, and those as [n, k] objects."""
    joint = np.zeros_like(parts[0][0])
    for codes, distinct in parts:
        joint = pd.factorize(joint * len(distinct) + codes, sort=True)[0]
    rows = np.empty(joint.max() + 1, np.intp)
    rows[joint] = np.arange(len(joint))
    return joint, np.column_stack([own.astype(object)[codes[rows]] for codes, own in parts])
