"""Between a user's tables, records and arrays, and a policy's tensors of states."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook.logs.frames import as_frame, as_series
from orlbook.logs.labels import plain, positions
from orlbook.logs.space import Column, Space, find_header

Observations: TypeAlias = pd.DataFrame | np.ndarray
# For each column of a policy's training states, whether it reads it. None if it was not trained.
Used: TypeAlias = Sequence[bool] | None
Cells: TypeAlias = Callable[[], pd.DataFrame]


def as_batch(observations: Any, space: Space | None, used: Used) -> tuple[Observations, bool]:
    """The states with a batch axis, and whether they came as a single state without one."""
    if (frame := as_frame(observations)) is not None:
        return frame, False
    width = len(used or (space.columns if space else ()))
    if (column := as_series(observations)) is not None:
        observations = column.to_dict() if _is_record(column, space, width) else column
    try:
        if isinstance(observations, Mapping):
            single = all(np.ndim(x) == 0 for x in observations.values())
            return pd.DataFrame([observations] if single else dict(observations)), single
        listed = isinstance(observations, list | tuple)
        if listed and observations and isinstance(observations[0], Mapping):
            return pd.DataFrame(observations), False
        array = np.asarray(observations)
        if listed and space and not space.discrete and array.dtype.kind == "U":
            array = np.asarray(observations, object)  # numbers beside text stay numbers
    except ValueError as error:
        raise InputError(f"the states do not form a table: {error}") from error
    if array.dtype.names:
        return pd.DataFrame(array.reshape(-1)), array.ndim == 0
    image = array.ndim > 1 and array.size == width and 1 < len(array) < width
    single = array.ndim == 0 or (array.ndim == 1 and width > 1)
    single = single or (image and not (space and space.is_named))
    return (array[None] if single else array), single


def _is_record(row: pd.Series, space: Space | None, width: int) -> bool:
    """As `frame.iloc[0]` is, and `frame["state"]` is not."""
    names = {plain(name) for name in (space.names if space else ["state"])}
    named = row.index.inferred_type == "string"
    return named and (width > 1 or any(plain(x) in names for x in row.index))


def encode(batch: Observations, space: Space, used: Used, reader: str) -> Tensor:
    """For a policy that knows its columns."""
    if isinstance(batch, pd.DataFrame):
        batch = batch.iloc[:, _find_columns(space, used, list(batch.columns), reader)]
        return space.from_frame(batch.set_axis(space.names, axis=1), reader=reader)
    width = len(used or space.columns)
    if math.prod(batch.shape[1:]) != width and batch.shape != (0,):
        shape = "whole numbers or labels, [n]" if space.discrete else f"states, [n, {width}]"
        raise InputError(f"{reader} takes a batch of {shape}, got {list(batch.shape)}")
    rows = batch.reshape(len(batch), width)  # images are flattened, as in a log
    rows = rows[:, np.flatnonzero(used)] if used and width > len(space.columns) else rows
    whole = rows.dtype.kind in "biu"
    if whole and space.discrete and rows.shape[1] == 1:
        codes = rows[:, 0] if space.labels is None else positions(rows[:, 0], space.labels)
        return torch.tensor(codes.astype(np.int64))
    numbers = whole or (rows.dtype.kind == "f" and not np.isinf(rows).any())
    if numbers and not (space.discrete or space.is_mixed):
        return torch.tensor(np.ascontiguousarray(rows, float if whole else None))
    return space.from_frame(pd.DataFrame(rows), reader=reader)


def states_in(space: Space, used: Used, theirs: Space, x: Tensor, reader: str) -> Tensor:
    """A log's points of `theirs`, as a policy with this `space` holds them."""
    if not (theirs.discrete or all(used or ())):
        places = _find_columns(space, used, theirs.names, reader)
        pairs = zip(places, space.names, strict=True)
        theirs = Space(tuple(replace(theirs.columns[i], name=name) for i, name in pairs))
        x = x[:, places]
    return space.from_space(theirs, x, reader=reader)


def _find_columns(space: Space, used: Used, headers: Sequence[Any], reader: str) -> list[int]:
    """As `Space.find`. Without names, the columns that the policy does not read count too."""
    if not used or all(used):
        return space.find(headers, reader=reader)
    found = [find_header(name, headers, reader) for name in space.names]
    if None not in found:
        return [i for i in found if i is not None]
    named = all(isinstance(x, str) for x in headers) and Space((*map(Column, headers),)).is_named
    if named and space.is_named:
        return space.find(headers, reader=reader)
    if len(headers) != len(used):
        raise InputError(f"{reader} takes {len(used)} columns, and was given {len(headers)}.")
    return np.flatnonzero(used).tolist()


def encode_unnamed(batch: Observations, labels: np.ndarray | None, reader: str) -> Tensor:
    """For a policy that knows no columns: numbers as they are, or else their places in `labels`."""
    if labels is not None:
        return _look_up(state_column(batch, reader), labels, reader)
    if isinstance(batch, pd.DataFrame):
        frame = _without_masks(batch)
        batch = frame.to_numpy()
        if batch.dtype == object and all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
            batch = frame.to_numpy(float, na_value=np.nan)
    if batch.dtype.kind not in "biuf":
        raise InputError(
            f"{reader} takes numbers, but the states are text labels. "
            "Give a table with the columns state, action and prob, or a function."
        )
    return torch.tensor(batch)


def state_column(batch: Observations, reader: str) -> np.ndarray:
    """A table's only column but for masks, or else the one that is called `state`."""
    if isinstance(batch, np.ndarray):
        return batch
    frame = _without_masks(batch)
    place = 0 if frame.shape[1] == 1 else find_header("state", list(frame), reader)
    if place is None:
        raise InputError(f"{reader} needs the column 'state', and was given {list(frame)}.")
    return frame.iloc[:, place].astype(object).infer_objects().to_numpy()


def _without_masks(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.loc[:, [not plain(header).startswith("allowed") for header in frame.columns]]


def _look_up(states: np.ndarray, labels: np.ndarray, reader: str) -> Tensor:
    if states.shape[1:] != labels.shape[1:]:
        raise InputError(f"{reader} takes one label a state, got {list(states.shape)}")
    codes = positions(states, labels)
    if missing := states[codes < 0].tolist():
        spare = map(str, np.delete(labels, codes[codes >= 0], 0)[:1000].tolist())
        hint = suggest(str(missing[0]), spare) if isinstance(missing[0], str) else ""
        raise InputError(
            f"{reader}, column 'state': there is no row for the state {missing[0]!r}. States "
            f"missing in all: {len({*map(str, missing)}):,}." + f" {hint}" * hint.startswith("Did")
        )
    return torch.as_tensor(codes)


def in_row_order(values: Any, index: pd.Index, name: str) -> Any:
    """A Series or a DataFrame, by its index if that has each of these rows, or else as it is."""
    own = values.index
    if own.equals(index) or not own.is_unique or not index.isin(own).all():
        return values
    if isinstance(own, pd.RangeIndex) and own.equals(pd.RangeIndex(len(index))):
        if isinstance(values, pd.DataFrame):  # made of arrays, which have no index
            return values
        raise InputError(
            f"{name} is a Series numbered from 0, and the states have those numbers in another "
            "order. Match them by index with .loc[states.index], or by position with .to_numpy()."
        )
    return values.loc[index]


def observations_of(x: Tensor, space: Space, cells: Cells | None = None) -> Observations:
    """Points as a user's function gets them. `cells` gives them as the user's table has them."""
    cells = cells or (lambda: space.to_frame(x))
    if space.is_mixed or (space.discrete and len(space.columns) > 1):
        return cells()
    values = x.cpu().numpy()
    values = values.copy() if space.labels is None else space.labels[values]
    return values.view(_NamedArray).naming(space.names, cells) if space.is_named else values


def named_tensor(x: Tensor, names: Sequence[Any], cells: Cells) -> Tensor:
    return x.as_subclass(_NamedTensor).naming(names, cells)


class _Named:
    """`x[:, 0]` gives the log's numbers, and `x["age"]` or `x.age` the table's own column."""

    _headers: Sequence[Any] = ()

    def naming(self, headers: Sequence[Any], cells: Cells) -> Any:
        self._headers, self._cells = headers, cells
        return self

    def __getitem__(self, key: Any) -> Any:
        names = [key] if isinstance(key, str) else key
        by_name = isinstance(names, list) and names and all(isinstance(x, str) for x in names)
        if not (by_name and self._headers):
            return (self.as_subclass(Tensor) if isinstance(self, Tensor) else np.asarray(self))[key]
        for name in set(names) - set(self._headers):
            hint = suggest(name, map(str, self._headers))
            raise InputError(f"a state has no column {name!r}. {hint}")
        return self._cells()[key]

    def __getattr__(self, name: str) -> Any:
        if name in self._headers:
            return self[name]
        if name == "index" and self._headers:
            return self._cells().index
        raise AttributeError(f"the states are an array, with no attribute or column {name!r}")


class _NamedTensor(_Named, Tensor):
    pass


class _NamedArray(_Named, np.ndarray):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)
