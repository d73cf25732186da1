"""A tree in words."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook.learners.trained.units import Units
from orlbook.learners.trees.nodes import FEW_LABELS, Among, Beyond, Leaf, Node, Table
from orlbook.logs.log import Log

_MOST_OTHERS = 6


class Wording:
    """For trees over `table`, which holds the states of `log`, and over the actions of `units`."""

    def __init__(self, log: Log, table: Table, units: Units) -> None:
        self._log, self._table, self._units = log, table, units

    def rules(self, tree: Node) -> str:
        masks = [
            f"# {_header(self._units.actions.names[mask.column])} = {_shown(mask.action)} is "
            f"allowed where {_header(mask.name)} is true."
            for mask in self._units.masks
        ]
        return "\n".join([*self._lines(tree, np.arange(self._log.n_steps)), *masks])

    def _lines(self, node: Node, rows: np.ndarray) -> Iterator[str]:
        if isinstance(node, Leaf):
            yield f"{self._choice(node.ranking)}  # {node.n_rows:,} row{'s' * (node.n_rows != 1)}"
            return
        (yes, no), test = node.divide(self._table, rows), node.test
        condition, rest = self._among(test, no) if isinstance(test, Among) else self._beyond(test)
        yield f"if {condition}:"
        yield from (f"    {line}" for line in self._lines(node.yes, yes))
        yield f"else:  # {rest}"
        yield from (f"    {line}" for line in self._lines(node.no, no))

    def _choice(self, ranking: tuple[int, ...]) -> str:
        """As far as the first action that no mask governs."""
        actions, governs, shown = self._units.actions, self._units.governs, []
        assert actions.labels is not None
        for action in ranking:
            shown.append(_shown(actions.labels[action]))
            if governs is None or not governs[:, action].any():
                break
        return f"{_header(*actions.names)} = {', or if not allowed '.join(shown)}"

    def _beyond(self, test: Beyond) -> tuple[str, str]:
        assert self._log.state_space is not None
        column = self._log.state_space.columns[test.column]
        name = _header(column.name)
        if test.cut == -math.inf:
            return f"{name} is not missing", f"{name} is missing"
        if column.labels is not None:
            no, yes = map(_shown, column.labels[:: test.sign])
            return f"{name} is {yes}", f"{name} is {no}, or missing"
        passing, failing = (">", "<=") if test.sign > 0 else ("<", ">=")
        cut = repr(test.sign * test.cut + 0.0).removesuffix(".0")
        return f"{name} {passing} {cut}", f"{name} {failing} {cut}, or missing"

    def _among(self, test: Among, failed: np.ndarray) -> tuple[str, str]:
        space, labels = self._log.state_space, self._table[test.column]
        assert space is not None
        examples = torch.as_tensor(np.unique(labels, return_index=True)[1])
        frame = space.to_frame(self._log.states()[0][examples]).astype(object)
        frame = frame if space.discrete else frame.iloc[:, [test.column]]
        name, values = _header(*frame.columns), [_shown(row) for row in frame.to_numpy()]
        passing = [values[i] for i in test.labels]
        others = [values[i] for i in np.unique(labels[failed]) if values[i] != "missing"]
        listed = 0 < len(others) <= _MOST_OTHERS and len(values) <= FEW_LABELS
        rest = f"{', '.join(others)} or any other" if listed else "any other"
        gaps = "" if space.discrete or "missing" in passing else ", or missing"
        return f"{name} is {' or '.join(passing)}", f"{name} is {rest} label{gaps}"


def _header(*names: str) -> str:
    """One that would break its line is quoted."""
    return ", ".join(name if name.isprintable() else repr(name) for name in names)


def _shown(value: Any) -> str:
    """Text is quoted, so that it is never taken for a number, or for the word `missing`."""
    parts = np.asarray(value, object).reshape(-1).tolist()
    plain = (x.item() if isinstance(x, np.generic) else x for x in parts)
    words = ["missing" if pd.isna(x) else repr(x) for x in plain]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"
