"""Telling when a table was loaded in a way that lost which label a cell held."""

import warnings

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook.logs.labels import moments
from orlbook.logs.space import Column, Space

# The words that `pd.read_csv` takes for a gap by default, but for the rare ones.
_LOST = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


def check_loaded(frame: pd.DataFrame, space: Space, reader: str) -> None:
    """Refuse values that cannot be matched with labels, and warn of gaps that may be labels."""
    places = space.find(list(frame.columns), reader=reader)
    for column, place in zip(space.columns, places, strict=True):
        if column.kind == "label" and column.labels is not None and column.labels.dtype == object:
            _check(frame.iloc[:, place], column, reader)


def _check(values: pd.Series, column: Column, reader: str) -> None:
    labels, name = pd.Series(column.labels), column.name
    advice = f"Load the column as text, as with dtype={{{name!r}: str}}."
    if (values := values.infer_objects()).dtype.kind in "iuf":
        numbers = pd.to_numeric(labels, errors="coerce").astype(float)
        shared = numbers[numbers.duplicated() & numbers.isin(values) & (numbers.abs() < 2**53)]
        if len(shared):
            raise InputError(
                f"{reader} was given the number {shared.iloc[0]:.15g} in {name!r}, which could be "
                f"any of the labels {labels[numbers == shared.iloc[0]].tolist()}. {advice}"
            )
    if values.dtype.kind == "M" and values.count() and moments(labels.astype(str)).isna().all():
        raise InputError(
            f"{reader} was given dates in {name!r}, whose labels are text such as "
            f"{labels.iloc[0]!r}. {advice}"
        )
    if values.hasnans and len(lost := labels[labels.isin(_LOST)]) and not values.isin(lost).any():
        warnings.warn(
            f"{name!r} has gaps, and {reader} knows the label {lost.iloc[0]!r} there, which pandas "
            "reads as a gap. If that is what they are, load the table with keep_default_na=False.",
            stacklevel=2,
        )
