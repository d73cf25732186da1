"""Telling when two names, or two labels, are the same."""

import re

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
    one text that parses to it, so 7 finds '007' unless '07' is there too.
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
        found = _first(*(side.map(spelled) for side in sides))
        if any(numeric):
            found = np.where(found < 0, _first(*map(_unique_numbers, sides)), found)
    return np.append(found, -1)[codes]


def _first(values: pd.Series, labels: pd.Series) -> np.ndarray:
    kept = labels.dropna().drop_duplicates()
    return np.append(kept.index, -1)[pd.Index(kept).get_indexer(values)]


def spelled(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()


def _unique_numbers(labels: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    numbers = numbers.fillna(labels.astype(str).str.lower().map({"true": 1, "false": 0}))
    return numbers.mask(numbers.duplicated(keep=False))
