"""The masks that `act` is given: as a table's columns, or as `allowed=`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook.logs.labels import plain, positions
from orlbook.logs.masks import Mask, governed, mask_flags, permitted
from orlbook.logs.space import find_header
from orlbook.policies.observations import Observations, in_row_order


def permitted_actions(
    batch: Observations,
    allowed: Any,
    masks: Sequence[Mask],
    actions: Callable[[], np.ndarray],
    reader: str,
) -> Tensor | None:
    """[n, A], or None if no mask is given. Each of the policy's own `masks` must be."""
    headers = list(batch.columns) if isinstance(batch, pd.DataFrame) else []
    usual = any(plain(header).startswith("allowed") for header in headers)
    if not (masks or usual or allowed is not None) or not len(batch):
        return None
    labels, said = actions(), list[tuple[Mask, np.ndarray]]()
    known = [*masks, *(other_masks(masks, labels) if usual or allowed is not None else ())]
    if isinstance(batch, pd.DataFrame):
        said += _columns(batch, known if usual else masks, reader)
        _refuse_near_misses(headers, [x for x in known if x not in [y for y, _ in said]], known)
    if allowed is not None:
        said += _given(allowed, known, batch, reader)
    given = [mask for mask, _ in said]
    if missing := [mask for mask in masks if mask not in given]:
        raise InputError(
            f"{reader} must be told where it may act: give the column "
            + " and ".join(repr(mask.name) for mask in missing)
            + f", or allowed={ {mask.action: True for mask in missing} } with the right flags."
        )
    if not said:
        return None
    flags = torch.as_tensor(np.column_stack([flags for _, flags in said]))
    choices = permitted(flags, governed(given, labels))
    if not (some := choices.any(-1)).all():
        row = int((~some).nonzero()[0])
        raise InputError(f"{reader} knows no action that is allowed in row {row}.")
    return choices


def other_masks(masks: Sequence[Mask], actions: np.ndarray) -> list[Mask]:
    """A mask under its usual header for each value of an action that has none yet."""
    taken = {(mask.column, str(mask.action)) for mask in masks}
    return [
        Mask(value, f"allowed_{value}", column=i)
        for i, column in enumerate(actions.reshape(len(actions), -1).T)
        for value in pd.unique(column).tolist()
        if (i, str(value)) not in taken
    ]


def _refuse_near_misses(headers: list[Any], unsaid: list[Mask], known: list[Mask]) -> None:
    """A misspelt mask would allow its action everywhere."""
    meant = {plain(mask.action): mask for mask in unsaid}
    spelled = {plain(x) for mask in known for x in (mask.name, f"allowed_{mask.action}")}
    for header in (
        x for x in headers if plain(x).startswith("allowed") and plain(x) not in spelled
    ):
        for close in get_close_matches(plain(header).removeprefix("allowed"), meant, 1, 0.8):
            raise InputError(
                f"the column {header!r} names no action. If it is a mask, call it "
                f"'allowed_{meant[close].action}', and otherwise leave it out."
            )


def _given(
    allowed: Any, known: Sequence[Mask], batch: Observations, reader: str
) -> Iterator[tuple[Mask, np.ndarray]]:
    if not isinstance(allowed, Mapping):
        raise InputError("allowed must map actions to true or false, as in {'call': has_phone}")
    values, n = np.array([mask.action for mask in known], dtype=object), len(batch)
    for action, flags in allowed.items():
        (place,), name = positions(np.array([action], object), values), f"allowed[{action!r}]"
        if place < 0:
            hint = suggest(str(action), map(str, values))
            raise InputError(f"allowed: {reader} has no action {action!r}. {hint}")
        if isinstance(flags, pd.Series) and isinstance(batch, pd.DataFrame):
            flags = in_row_order(flags, batch.index, name)
        if (flags := np.asarray(flags, object)).shape not in ((), (n,)):
            raise InputError(f"{name} must be one flag, or one for each of {n} states")
        yield known[place], mask_flags(np.broadcast_to(flags, n), name, reader)


def _columns(
    frame: pd.DataFrame, masks: Sequence[Mask], reader: str
) -> Iterator[tuple[Mask, np.ndarray]]:
    for mask in masks:
        for name in dict.fromkeys([mask.name, f"allowed_{mask.action}"]):
            if (place := find_header(name, list(frame.columns), reader)) is not None:
                yield mask, mask_flags(frame.iloc[:, place].to_numpy(object), name, reader)
