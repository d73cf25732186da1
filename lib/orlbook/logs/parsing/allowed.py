"""From a table's `allowed_X` columns to a log's masks."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, suggest
from orlbook.logs.labels import plain, positions
from orlbook.logs.masks import Mask, governed
from orlbook.logs.parsing.kinds import Coded
from orlbook.logs.parsing.schema import mask_name
from orlbook.logs.parsing.table import Table


class _NoMaskError(InputError):
    """Why a column cannot be a mask. It stops the read only if the user said that it is one."""


def read_masks(
    table: Table, actions: Coded, mapped: Collection[str]
) -> tuple[tuple[Mask, ...], np.ndarray | None, list[pd.Series]]:
    """The masks, their [R, m] flags, and their `next_allowed` columns if each has one."""
    names = [name for name in table.columns if mask_name(name)]
    if not names:
        return (), None, []
    found: dict[bool, dict[tuple[int, Any], pd.Series]] = {False: {}, True: {}}
    logged = _logged(actions)
    headers = [column.name for column in actions.columns or ()]
    for name in names:
        parts = table.columns.pop(name)
        column, following = parts[0], name.startswith("next_")
        try:
            if not logged:
                raise _NoMaskError("the actions are continuous")
            if len(parts) > 1:
                raise _NoMaskError(f"{name} is {len(parts)} columns, not one")
            key = _target(name.split("allowed_", 1)[1], logged, headers)
            if name not in mapped:
                _require_flags(table, column, following or key[1] in logged[key[0]].tolist())
        except _NoMaskError as why:
            if name in mapped:
                raise InputError(f"{table.source}: {column.name!r} is no mask: {why}.") from None
            table.notes.append(f"The column {column.name!r} is not used as a mask: {why}.")
            continue
        if (other := found[following].setdefault(key, column)) is not column:
            raise InputError(
                f"{table.source}: the columns {other.name!r} and {column.name!r} both say whether "
                f"{key[1]!r} is allowed. Remove or rename one."
            )
    now, after = found[False], found[True]
    if after and after.keys() != now.keys():
        alone = (now | after)[min(after.keys() ^ now.keys(), key=str)]
        table.notes.append(
            "The next_allowed columns were ignored, since they do not match the masks one to one: "
            f"{alone.name!r} has no partner."
        )
        after = {}
    order = sorted(now, key=lambda key: (key[0], isinstance(key[1], str), key[1]))
    masks = tuple(Mask(x, str(now[i, x].name), column=i) for i, x in order)
    flags = [_checked(table, mask, now[mask.column, mask.action], actions) for mask in masks]
    return masks, np.stack(flags, 1) if flags else None, [after[key] for key in order if after]


def _logged(actions: Coded) -> list[np.ndarray]:
    """The distinct values of each column of a discrete action."""
    if actions.labels is None:
        return [] if actions.values[0].ndim == 2 else [pd.unique(actions.values[0])]
    return [pd.unique(own) for own in actions.labels.reshape(len(actions.labels), -1).T]


def _require_flags(table: Table, column: pd.Series, gaps_matter: bool) -> None:
    """Gaps in the mask of a logged action get their own message later."""
    try:
        values = table.floats(column, flags=True)[~table.gaps(column) if gaps_matter else ...]
    except InputError:
        values = np.array([np.nan])
    if not np.isin(values, (0, 1)).all():
        raise _NoMaskError("it does not hold true or false in every row")


def _target(text: str, logged: list[np.ndarray], headers: list[str]) -> tuple[int, Any]:
    """The action column and the value that the X of `allowed_X` names."""
    bare = [(i, x) for i, own in enumerate(logged) if (x := _find(text, own)) is not None]
    prefixed = []
    for cut in re.finditer(r"[\s_]+|[-.:=]", text):
        head, rest = plain(text[: cut.start()]), text[cut.end() :]
        for i in range(len(logged)):
            if rest and head in (f"action{i}", *map(plain, headers[i : i + 1])):
                prefixed.append((i, rest))
    known = [(i, x) for i, rest in prefixed if (x := _find(rest, logged[i])) is not None]
    if len(found := bare or known[:1]) > 1:
        raise InputError(
            f"allowed_{text} is ambiguous: the action's columns {headers[found[0][0]]!r} and "
            f"{headers[found[1][0]]!r} both hold {text!r}. Name one, as in "
            f"allowed_{headers[found[0][0]]}_{text}."
        )
    if found:
        return found[0]
    if not prefixed and len(logged) > 1:
        hint = suggest(text, (str(x) for own in logged for x in own)).rstrip(".")
        raise _NoMaskError(f"no column of the action holds {text!r}. {hint}")
    i, text = prefixed[-1] if prefixed else (0, text)
    number = pd.to_numeric(text, errors="coerce")
    numbered = pd.Series(logged[i]).infer_objects().dtype.kind in "if" and np.isfinite(number)
    return i, np.asarray(number).item() if numbered else text


def _find(text: str, values: np.ndarray) -> Any:
    """The value that a header spells: exactly or, unless it is a number, in any case or spacing."""
    own = values.tolist()
    if (i := positions(np.array([text], dtype=object), values)[0]) >= 0:
        return own[i]
    words = [x for x in own if isinstance(x, str) and re.search(r"[^\W\d_]", x)]
    for same in str.casefold, plain:
        if len(alike := [x for x in words if same(x) == same(text)]) == 1:
            return alike[0]
    return None


def _checked(table: Table, mask: Mask, column: pd.Series, actions: Coded) -> np.ndarray:
    """A mask's flags, none of which may forbid its row's own action."""
    (action,), flags = actions.values, table.flags(column)
    if actions.labels is None:
        taken = action == mask.action if isinstance(mask.action, int) else np.zeros_like(flags)
    else:
        taken = governed([mask], actions.labels)[0].numpy()[action]
    problem = f"the action {mask.action!r} was taken, yet this column says {{}}: not allowed."
    table.reject(column, taken & ~flags, problem)
    if not taken.any():
        hint = suggest(str(mask.action), map(str, _logged(actions)[mask.column][:1000]))
        table.notes.append(
            f"The column {mask.name!r} is the mask of the action {mask.action!r}, which was never "
            "logged." + f" {hint}" * (hint.startswith("Did") and isinstance(mask.action, str))
        )
    return flags
