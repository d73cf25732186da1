"""Step numbers and dates, as numbers to sort by."""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.logs.cells import TEXT, Cells, is_numeric
from orlbook.logs.parsing.keys import narrowed
from orlbook.logs.parsing.table import Table

_DAYS = ["%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y", "%d %b %y", "%d-%b-%y"]
_DAYS += ["%d %B %y", "%b %d, %y", "%y/%m/%d", "%y-%m-%d", "%y.%m.%d", ""]
_TIMES = ("", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
_LAYOUTS = {
    f"{day.replace('%y', year)} {time}".strip()
    for day, year, time in product(_DAYS, ("%y", "%Y"), _TIMES)
} - {""}
# Dates that are numbers too. A layout is tried if some cell has its shape.
_YEAR = r"(19|20)\d\d"
_AS_NUMBERS = {
    "%m.%Y": rf"\d\d?\.{_YEAR}",
    "%Y.%m": rf"{_YEAR}\.\d\d?",
    "%d.%m": r"0\d\.\d\d",
    "%m%Y": rf"\d\d{_YEAR}",
    **dict.fromkeys(("%d%m%Y", "%m%d%Y"), rf"\d{{4}}{_YEAR}"),
    **dict.fromkeys(("%d%m%y", "%m%d%y"), r"\d{6}"),
}
SPELLED = r"0\d.*|" + "|".join(shape for layout, shape in _AS_NUMBERS.items() if "." in layout)


def date_advice() -> str:
    return f"Give the layout, as in {option('date_format', '%d/%m/%y')}."


def is_time_of_day(column: pd.Series) -> bool:
    return bool(re.fullmatch(r"(?i)\s*\d\d?:[\d:.]+\s*([ap]m)?\s*", str(column.iloc[0])))


def orders(table: Table, column: pd.Series, date_format: str | None) -> list[np.ndarray]:
    """Every likely way to read a column of steps."""
    if (kind := table.filled(column).dtype.kind) in "mM":
        moments = pd.to_timedelta(column) if kind == "m" else pd.to_datetime(column, utc=True)
        return [moments.astype("int64").to_numpy()]
    date_sized = is_numeric(column) and column.min() > 10_000 and column.max() < 32e6
    if date_sized and (column % 1 == 0).all():
        # As a number, 01022024 has lost its zero.
        codes, distinct = pd.factorize(column)
        text = pd.Series(distinct).astype("int64").astype(TEXT)
        width = 0 if (date_format or "").startswith("%Y") else 8 if column.max() >= 1e6 else 6
        column = text.str.zfill(width).iloc[codes].rename(column.name)
    if column.dtype.kind in "iu" and not date_format:
        return [column.to_numpy(np.int64)]
    if is_numeric(column) and not date_format:
        numbers = table.numbers(column)
        # As a float, 1.2020 has lost the end of its year.
        months = numbers.max() < 13 and np.allclose(numbers % 1, 0.2, rtol=0, atol=0.01)
        codes, distinct = pd.factorize(numbers if months else numbers[:0])
        text = pd.Series(distinct).map("{:.4f}".format).astype(TEXT)
        return [narrowed(numbers), *(dates[codes] for dates in _lookalikes(text))]
    cells = table.cells(column)
    if not date_format and np.isfinite(cells.numbers).all():
        return [x[cells.codes] for x in (narrowed(cells.numbers), *_lookalikes(cells.text))]
    return _as_dates(table, column, cells, date_format)


def _as_dates(
    table: Table, column: pd.Series, cells: Cells, date_format: str | None
) -> list[np.ndarray]:
    readings = {date_format or "ISO8601": _dates(cells.text, date_format or "ISO8601")}
    if not date_format and readings["ISO8601"].hasnans:
        readings |= {layout: _dates(cells.text, layout) for layout in _layouts(cells.text[:1])}
    best = min(readings.values(), key=lambda dates: dates.isna().sum())
    unread = best.isna() if date_format or best.notna().any() else ~np.isfinite(cells.numbers)
    like = f"like {date_format!r}." if date_format else f"like the others. {date_advice()}"
    table.reject(
        column, np.asarray(unread)[cells.codes], "{} is not a step number or a date " + like
    )
    whole = {layout: dates for layout, dates in readings.items() if not dates.hasnans}
    spans = {layout: dates.max() - dates.min() for layout, dates in whole.items()}
    # 31/12/23 could start with its year, but is not read so if that scatters the dates far wider.
    return [
        dates.astype("int64").to_numpy()[cells.codes]
        for layout, dates in whole.items()
        if not layout.startswith("%y") or spans[layout] / 3 <= min(spans.values())
    ]


def _lookalikes(text: pd.Series) -> list[np.ndarray]:
    """The ways in which a column of numbers, such as 12.2023 and 01.2024, is one of dates too."""
    layouts = (x for x, sign in _AS_NUMBERS.items() if text.str.fullmatch(sign).any())
    readings = (_dates(text, layout) for layout in layouts)
    return [dates.astype("int64").to_numpy() for dates in readings if not dates.hasnans]


def _layouts(first: pd.Series) -> list[str]:
    """Those that read the first cell. May is both a month's name and its abbreviation."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(first.iloc[0], dayfirst) for dayfirst in (False, True)}
    usual = {x for x in guesses if x and not re.match(r"%Y\W?%d", x)}
    layouts = _LAYOUTS | usual | {x.replace("%B", "%b") for x in usual}
    return [layout for layout in sorted(layouts) if not _dates(first, layout).hasnans]


def _dates(text: pd.Series, layout: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=layout, utc=True, errors="coerce")
    except (ValueError, TypeError, re.error) as error:
        raise InputError(f"{layout!r} is no date format: {error}") from error
