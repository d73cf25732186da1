"""Telling when two names, or two labels, are the same."""

import re
from numbers import Real

import numpy as np
import pandas as pd

FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), 0
)


def plain(header: object) -> str:
    """'Next State', 'nextState' and 'next_state' are one name."""
    return re.sub(r"[\W_]+", "", str(header).casefold())


def positions(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each of [n] values stands in [L] labels, or -1. Both may be rows of k instead.

    Text equals only the same text. A number equals the text that spells it, and failing that the
    one text that parses to it, so 7 finds '007' unless '07' is there too. A date or a duration
    finds the same one however much of it is printed: 2024-01-31 is 2024-01-31 00:00:00.
    """
    if labels.ndim == 2:
        seen = [pd.unique(column) for column in labels.T]
        known, wanted = (
            pd.MultiIndex.from_arrays([positions(x[:, i], own) for i, own in enumerate(seen)])
            for x in (labels, values)
        )
        return known.get_indexer(wanted)
    codes, distinct = pd.factorize(values)
    sides = [pd.Series(x).infer_objects() for x in (distinct, labels)]
    numeric = [side.dtype.kind in "biuf" for side in sides]
    if all(numeric):
        found = _first(*(x.astype(int) if x.dtype == bool else x for x in sides))
    else:
        texts = [side.map(spelled).astype(str) for side in sides]
        found = _first(*texts)
        if (found < 0).any():
            counted = [numeric[1] or isinstance(x, Real | np.bool_) for x in sides[0]]
            pairs = [[*map(read, texts)] for read in (moments, _durations)]
            pairs += [[*map(_unique_numbers, (sides[0].astype(object).where(counted), sides[1]))]]
            for pair in pairs:
                found = np.where(found < 0, _first(*pair), found)
    return np.append(found, -1)[codes]


def _first(values: pd.Series, labels: pd.Series) -> np.ndarray:
    kept = labels.dropna().drop_duplicates()
    return np.append(kept.index, -1)[pd.Index(kept).get_indexer(values)]


def spelled(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()


def spellings(labels: np.ndarray) -> pd.Series:
    """The places of labels, by their text and by how a number or a date that finds one prints."""
    known = pd.Series(labels).infer_objects().dropna()
    texts = known.map(spelled).astype(str)
    dates = moments(texts).dropna().dt.tz_localize(None)
    numbers = _unique_numbers(known).dropna()
    others = [
        numbers.map(spelled),
        numbers.map(str),
        dates.map(str),
        dates.map(pd.Timestamp.isoformat),
        dates[dates == dates.dt.normalize()].dt.strftime("%Y-%m-%d"),
        _durations(texts).dropna().map(str),
    ]
    texts = pd.concat([texts, *filter(len, others)]).drop_duplicates()
    return pd.Series(texts.index, texts.to_numpy(object))


def moments(texts: pd.Series) -> pd.Series:
    """NaT for what is no ISO date."""
    dates = texts.where(texts.str.match(r"\d{4}-\d\d-\d\d", na=False))
    return pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")


def _durations(texts: pd.Series) -> pd.Series:
    return pd.to_timedelta(texts.where(texts.str.match(r"-?\d+ days", na=False)), errors="coerce")


def _unique_numbers(labels: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    numbers = numbers.fillna(labels.astype(str).str.lower().map({"true": 1, "false": 0}))
    return numbers.mask(numbers.duplicated(keep=False))
