"""What a user hands to `act`: a table, a record or an array; one state or many; and masks."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook.logs import Mask, Space
from orlbook.logs.labels import plain, positions
from orlbook.logs.masks import governed, mask_flags, permitted
from orlbook.logs.misread import check_loaded
from orlbook.logs.space import find_header

Observations: TypeAlias = pd.DataFrame | np.ndarray


def as_batch(observations: Any, space: Space | None) -> tuple[Observations, bool]:
    """The states with a batch axis, and whether they came as a single state without one."""
    if isinstance(observations, pd.DataFrame):
        return observations, False
    if isinstance(observations, pd.Series) and _is_record(observations, space):
        observations = observations.to_dict()
    try:
        if isinstance(observations, Mapping):
            single = all(np.ndim(x) == 0 for x in observations.values())
            return pd.DataFrame([observations] if single else dict(observations)), single
        listed = isinstance(observations, list | tuple)
        if listed and observations and isinstance(observations[0], Mapping):
            return pd.DataFrame(observations), False
        array = np.asarray(observations, object if listed and space and space.is_mixed else None)
    except ValueError as error:
        raise InputError(f"the states do not form a table: {error}") from error
    single = array.ndim == 0 or (array.ndim == 1 and space is not None and len(space.columns) > 1)
    if array.dtype.names:
        return pd.DataFrame(array.reshape(-1)), array.ndim == 0
    return (array[None] if single else array), single


def _is_record(row: pd.Series, space: Space | None) -> bool:
    """As `frame.iloc[0]` is, and `frame["state"]` is not."""
    names = {plain(name) for name in (space.names if space else ["state"])}
    return row.index.inferred_type == "string" and any(plain(x) in names for x in row.index)


def encode(batch: Observations, space: Space, reader: str) -> Tensor:
    if isinstance(batch, pd.DataFrame):
        check_loaded(batch, space, reader)
        return space.from_frame(batch, reader=reader)
    width = len(space.columns)
    if batch.ndim > 2 and math.prod(batch.shape[1:]) == width:  # frames, flattened as logs are
        batch = batch.reshape(len(batch), width)
    if batch.shape[1:] != (width,) and not (batch.ndim == 1 and (width == 1 or not len(batch))):
        shape = "whole numbers or labels, [n]" if space.discrete else f"states, [n, {width}]"
        raise InputError(f"{reader} takes a batch of {shape}, got {list(batch.shape)}")
    rows = batch.reshape(len(batch), width)
    plain_numbers = rows.dtype.kind == "f" and not (space.discrete or space.is_mixed)
    if plain_numbers and not np.isinf(rows).any():
        return torch.tensor(np.ascontiguousarray(rows))
    return encode(pd.DataFrame(rows), space, reader)


def permitted_actions(
    batch: Observations,
    allowed: Mapping[Any, Any] | None,
    masks: Sequence[Mask],
    actions: np.ndarray,
    reader: str,
) -> Tensor | None:
    """[n, A], from `allowed` and from a table's own mask columns. None if neither says anything.

    `masks` are those that the policy was trained with. A table must have them, unless `allowed`
    stands in.
    """
    said = {} if allowed is None else _given(allowed, masks, actions, len(batch), reader)
    if isinstance(batch, pd.DataFrame):
        said = _columns(batch, masks, actions, reader, required=allowed is None) | said
    elif masks and allowed is None:
        warnings.warn(
            f"{reader} was trained with the masks {', '.join(mask.name for mask in masks)}, and "
            "an array has none, so every action counts as allowed. Pass a DataFrame, or allowed=.",
            stacklevel=3,
        )
    if not said:
        return None
    flags = torch.as_tensor(np.column_stack(list(said.values())))
    choices = permitted(flags, governed(list(said), actions))
    if not (some := choices.any(-1)).all():
        row = int((~some).nonzero()[0])
        raise InputError(f"{reader} knows no action that is allowed in row {row}.")
    return choices


def _unnamed(masks: Sequence[Mask], actions: np.ndarray) -> list[Mask]:
    """A mask under its usual header for each value of an action that has none yet."""
    taken = {(mask.column, str(mask.action)) for mask in masks}
    return [
        Mask(value, f"allowed_{value}", column=i)
        for i, column in enumerate(actions.reshape(len(actions), -1).T)
        for value in pd.unique(column).tolist()
        if (i, str(value)) not in taken
    ]


def _given(
    allowed: Mapping[Any, Any], masks: Sequence[Mask], actions: np.ndarray, n: int, reader: str
) -> dict[Mask, np.ndarray]:
    if not isinstance(allowed, Mapping):
        raise InputError("allowed must map actions to true or false, as in {'call': has_phone}")
    known, said = [*masks, *_unnamed(masks, actions)], {}
    values = np.array([mask.action for mask in known], dtype=object)
    for action, flags in allowed.items():
        (place,) = positions(np.array([action], dtype=object), values)
        if place < 0:
            hint = suggest(str(action), map(str, values))
            raise InputError(f"allowed: {reader} has no action {action!r}. {hint}")
        if np.ndim(flags) and np.shape(flags) != (n,):
            raise InputError(f"allowed[{action!r}] must be one flag, or one for each of {n} states")
        flags = np.broadcast_to(np.asarray(flags, object), n)
        said[known[place]] = mask_flags(flags, f"allowed[{action!r}]", reader)
    return said


def _columns(
    frame: pd.DataFrame, masks: Sequence[Mask], actions: np.ndarray, reader: str, *, required: bool
) -> dict[Mask, np.ndarray]:
    headers, said = list(frame.columns), {}
    usual = any(plain(header).startswith("allowed") for header in headers)
    for mask in (*masks, *(_unnamed(masks, actions) if usual else ())):
        for name in mask.name, f"allowed_{mask.action}":
            if (place := find_header(name, headers, reader)) is not None:
                said[mask] = mask_flags(frame.iloc[:, place].to_numpy(object), name, reader)
                break
        else:
            if required and mask in masks:
                raise InputError(
                    f"{reader} needs the column {mask.name!r}, which says whether {mask.action!r} "
                    "is allowed. Add it, or pass allowed={} if every action is."
                )
    return said
