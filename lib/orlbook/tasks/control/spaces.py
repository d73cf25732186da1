"""Between a simulator's spaces and a log's flat states and actions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook._utils.errors import InputError
from orlbook.logs import Column
from orlbook.logs.io.nested import action_names, in_order


class Flat:
    """A Gymnasium space, with its parts side by side in the order that `read_log` gives Minari's.

    A Box or a Discrete that is the whole space is `plain`, and its values stay as they are.
    """

    def __init__(self, space: Any) -> None:
        from gymnasium import spaces

        self._space, found = space, _parts(space, space)
        self._parts = {path: found[path] for path in in_order(found)}
        several = spaces.Dict | spaces.Tuple | spaces.MultiDiscrete | spaces.MultiBinary
        whole = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        self.plain = not isinstance(space, several)
        self._discrete = [isinstance(part, whole) for part in self._parts.values()]
        for path, part in self._parts.items():
            if isinstance(part, spaces.Space) and part.shape is None:
                where = f" at {path!r}" if path else ""
                raise InputError(
                    f"a log holds numbers, and the simulator has a {type(part).__name__} space"
                    f"{where}. Wrap it to encode that, or to leave it out."
                )

    @property
    def _widths(self) -> dict[str, int]:
        return {path: math.prod(part.shape) for path, part in self._parts.items()}

    def row(self, value: Any) -> np.ndarray:
        """A flat copy of the simulator's value: a vector, or one integer if that is all."""
        if self.plain:
            return np.array(value)
        found = _parts(self._space, value)
        row = np.concatenate([np.ravel(found[path]) for path in self._parts])
        return row[0].astype(np.int64) if self._discrete == [True] and len(row) == 1 else row

    def rows(self, actions: np.ndarray, names: Sequence[str] = ()) -> np.ndarray:
        """A policy's [n, ...] actions, clipped to their bounds or, if discrete, as integers.

        If the `names` of their columns are this space's, they settle the order.
        """
        space = self._space
        shape = space.shape if self.plain else (sum(self._widths.values()),)
        if actions.shape[1:] != shape and (self.plain or (*actions.shape[1:], 1) != shape):
            raise InputError(
                f"the policy's actions have the shape {list(actions.shape[1:])}, but the simulator "
                f"takes {space}"
            )
        if self.plain:
            return actions.clip(space.low, space.high).astype(space.dtype) if shape else actions
        rows, ours = actions.reshape(len(actions), -1), action_names(self._widths)
        if sorted(names) == sorted(ours):
            rows = rows[:, [names.index(x) for x in ours]]
        if any(self._discrete):
            return self._choices(rows)
        low, high = (
            np.concatenate([np.ravel(getattr(part, side)) for part in self._parts.values()])
            for side in ("low", "high")
        )
        return rows.clip(low, high).astype(low.dtype)

    def value(self, row: Any) -> Any:
        """One of `rows`, as the simulator takes it."""
        if self.plain:
            return row
        pieces = np.split(row, np.cumsum(list(self._widths.values()))[:-1])
        found = {
            path: piece.reshape(part.shape).astype(part.dtype)[()]
            for (path, part), piece in zip(self._parts.items(), pieces, strict=True)
        }
        return _built(self._space, found)

    def logged_states(self, rows: np.ndarray) -> torch.Tensor:
        """States, each from `row`, as a log holds them: vectors of whole numbers become floats."""
        whole = not self.plain and rows.ndim > 1 and rows.dtype.kind != "f"
        return torch.from_numpy(rows.astype(float) if whole else rows)

    def logged_actions(self, rows: np.ndarray) -> dict[str, Any]:
        """As arguments of `Log`. Several discrete columns make one code for each combination."""
        if self.plain or not any(self._discrete):
            return {"action": torch.from_numpy(rows)}
        names = action_names(self._widths)
        fields = {"action_columns": tuple(Column(name, kind="label") for name in names)}
        if len(names) == 1:
            action = {"action": torch.from_numpy(rows[:, 0])}
            return action if names == ["action_0"] else action | fields
        labels, codes = np.unique(rows, axis=0, return_inverse=True)
        return fields | {
            "action": torch.from_numpy(codes.ravel()),
            "action_labels": labels.astype(object),
        }

    def _choices(self, rows: np.ndarray) -> np.ndarray:
        if not all(self._discrete):
            raise InputError(
                f"a policy's actions are discrete or continuous, and the simulator takes both: "
                f"{self._space}"
            )
        numbers = pd.to_numeric(rows.ravel(), errors="coerce").reshape(rows.shape).astype(float)
        choices = np.nan_to_num(numbers, posinf=0, neginf=0).astype(np.int64)
        for row, exact, choice in zip(rows, numbers, choices, strict=True):
            action = self.value(choice)
            if (exact != self.row(action)).any() or not self._space.contains(action):
                raise InputError(
                    f"the policy chose {row.tolist()}, but the simulator takes {self._space}"
                )
        return choices


def _inner(space: Any) -> dict[str, Any]:
    """Each direct part's key in a value, by its name in a path. Empty if there are no parts."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {str(key): key for key in space.spaces}
    return {f"_index_{i}": i for i in range(len(space))} if isinstance(space, spaces.Tuple) else {}


def _parts(space: Any, value: Any, path: str = "") -> dict[str, Any]:
    """The innermost parts of a value of this space, or of the space itself, by their paths."""
    found: dict[str, Any] = {}
    for name, key in _inner(space).items():
        found |= _parts(space[key], value[key], f"{path}/{name}" if path else name)
    return found or {path: value}


def _built(space: Any, parts: Mapping[str, Any], path: str = "") -> Any:
    built = {
        key: _built(space[key], parts, f"{path}/{name}" if path else name)
        for name, key in _inner(space).items()
    }
    if not built:
        return parts[path]
    return built if isinstance(space, Mapping) else tuple(built.values())
