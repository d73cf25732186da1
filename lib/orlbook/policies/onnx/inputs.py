"""From a table's columns to a policy's tensors, in ONNX operators: what `Space.from_frame` does."""

import re
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from onnx import helper

from orlbook.logs import Column, Space
from orlbook.logs.cells import GAPS
from orlbook.logs.labels import FLAGS, positions, spelled, spellings
from orlbook.policies.onnx.graph import Graph, element_type, type_name

# Short of what would overflow a double, which a runtime's parser takes for an error.
_NUMBER = r"[-+]?(\d{1,99}(\.\d{0,99})?|\.\d{1,99})([eE][-+]?\d\d?)?"
_EMPTY = np.array("", object)
_GROUPS = 5


class Inputs:
    """Declares each column once, however many uses it has.

    Attributes:
        described: For each input, what the file's metadata says of it.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._values: dict[str, str] = {}
        self._digits: dict[str, str] = {}
        self.described: dict[str, dict[str, Any]] = {}

    def state(self, space: Space, *, takes_gaps: bool) -> str:
        """[n] integers or [n, d] doubles."""
        g = self._graph
        for column in space.columns:
            self._declare_column(column)
        if space.labels is not None:
            return self._point(space)
        columns = [self._coded(column, takes_gaps=takes_gaps) for column in space.columns]
        if not space.discrete:
            return g.stack(columns)
        whole = g.op("Equal", columns[0], g.op("Floor", columns[0]))
        g.refuse(g.op("Not", whole), f"the column {space.names[0]} takes whole numbers")
        return g.cast(columns[0], np.int64)

    def mask(self, name: str, action: Any) -> str:
        """[n] booleans. A column that is part of the state too keeps the type that it has there."""
        g, is_new = self._graph, name not in self.described
        if is_new:
            self._declare(name, bool, kind="mask")
        about = self.described[name]
        about["allows"] = [*about.get("allows", []), action]
        if about["type"] == "bool":
            return name
        number = self._number(name)
        yes, no = (g.op("Equal", number, x) for x in (1.0, 0.0))
        g.refuse(g.op("Not", g.op("Or", yes, no)), f"the mask of {action} in {name} takes a flag")
        return yes

    def _declare_column(self, column: Column) -> None:
        labels = {} if column.labels is None else {"labels": _texts(column.labels).tolist()}
        if column.kind == "label":
            self._declare(column.name, object, kind="label", **labels)
        elif column.labels is not None and isinstance(column.labels[0], str):
            self._declare(column.name, object, kind="flag", **labels)
        else:
            dtype = object if column.written.is_text else float
            self._declare(column.name, dtype, kind="flag" if column.is_flag else "number")
        if column.written.is_text or (column.kind == "label" and column.written.decimal):
            self._digits[column.name] = self._plain(column.name, column.written.decimal or ".")

    def _declare(self, name: str, dtype: type, **about: Any) -> None:
        value = helper.make_tensor_value_info(name, element_type(dtype), ["n"], about["kind"])
        self._graph.proto.input.append(value)
        self._values[name] = self._trimmed(name) if dtype is object else name
        self.described[name] = {"name": name, "type": type_name(value), **about}

    def _trimmed(self, text: str) -> str:
        """Splitting at no space gives one trimmed word a row, or none if every row is blank."""
        return self._pieces(text, 1, maxsplit=0)[0]

    def _pieces(self, text: str, count: int, **how: Any) -> list[str]:
        """The first pieces of each row, blank where it has fewer."""
        g = self._graph
        blank = g.op("Unsqueeze", g.op("Expand", _EMPTY, g.op("Shape", text)), [1])
        words = g.op("Concat", g.op("StringSplit", text, **how), *[blank] * count, axis=1)
        return [g.op("Gather", words, i, axis=1) for i in range(count)]

    def _plain(self, name: str, mark: str) -> str:
        """10% as 10.e-2, and 1.234,5 as 1234.5. Any other text is unchanged."""
        g, text, other = self._graph, self._values[name], "." if mark == "," else ","
        amount = self._trimmed(self._pieces(text, 1, delimiter="%")[0])
        whole, fraction = self._pieces(amount, 2, delimiter=mark)
        percent = g.op("RegexFullMatch", text, pattern=".*%")
        power = g.op("Where", percent, np.array("e-2", object), _EMPTY)
        parts = [*self._pieces(whole, _GROUPS + 1, delimiter=other), np.array(".", object)]
        joined = reduce(partial(g.op, "StringConcat"), [*parts, fraction, power])
        grouped = rf"[1-9]\d?\d?([{other}]\d\d\d){{1,{_GROUPS}}}"
        fits = g.op("RegexFullMatch", text, pattern=rf"[-+]?({grouped}|\d*)([{mark}]\d*)? *%?")
        return g.op("Where", fits, joined, text)

    def _coded(self, column: Column, *, takes_gaps: bool) -> str:
        """[n] doubles: a number, a flag or a label's code, and NaN for a gap."""
        g, name = self._graph, column.name
        if column.kind == "label" and column.labels is not None:
            codes = g.cast(self._position(name, column.labels), float)
            gap = g.op("And", self._is_gap(name), g.op("Less", codes, 0.0))
            return g.op("Where", gap, np.nan, codes)
        number = self._number(name)
        if self.described[name]["type"] == "string":
            wrong = g.op("And", g.op("IsNaN", number), g.op("Not", self._is_gap(name)))
            g.refuse(wrong, f"the column {name} takes {'a flag' if column.is_flag else 'digits'}")
        else:
            wrong = g.op("IsInf", number)
            wrong = wrong if takes_gaps else g.op("Or", wrong, g.op("IsNaN", number))
            g.refuse(wrong, f"the column {name} takes finite numbers")
        return number

    def _point(self, space: Space) -> str:
        """[n] places among the labels of a discrete space, or -1."""
        assert space.labels is not None
        g = self._graph
        if space.labels.ndim == 1:
            return self._position(space.names[0], space.labels)
        # Combinations are numbered afresh after each column, so that the numbers stay small.
        point: Any = 0
        known = np.zeros(len(space.labels), np.int64)
        for name, labels in zip(space.names, space.labels.T, strict=True):
            own = pd.unique(labels)
            pairs = known * (len(own) + 1) + positions(labels, own)
            keys, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
            pair = g.op("Add", g.op("Mul", point, len(own) + 1), self._position(name, own))
            point, known = g.look_up(pair, keys, first, -1), first[inverse]
        return point

    def _position(self, name: str, labels: np.ndarray) -> str:
        """As `positions` finds text, or the number or date that was printed as this text."""
        g, known = self._graph, pd.Series(labels).infer_objects().dropna()
        places = spellings(labels)
        found = g.look_up(self._values[name], places.index.to_numpy(object), places.to_numpy(), -1)
        if known.dtype.kind not in "biuf":
            return found
        numbers = known.astype(float).drop_duplicates(keep=False)
        if numbers.empty:
            return found
        parsed = self._number(name, words=("true", "false"))
        by_value = g.look_up(parsed, numbers.to_numpy(), numbers.index.to_numpy(), -1)
        return g.op("Where", g.op("Less", found, 0), by_value, found)

    def _number(self, name: str, words: Iterable[str] = FLAGS) -> str:
        """[n] doubles. Text that is neither a number nor one of the flags' `words` is NaN."""
        g, value = self._graph, self._digits.get(name, self._values[name])
        if self.described[name]["type"] != "string":
            return value
        is_number = g.op("RegexFullMatch", value, pattern=_NUMBER)
        digits = g.op("Where", is_number, value, np.array("0", object))
        number = g.op("Where", is_number, g.cast(digits, float), np.nan)
        for flag in 0.0, 1.0:
            pattern = "|".join(re.escape(word) for word in words if FLAGS[word] == flag)
            is_word = g.op("RegexFullMatch", self._values[name], pattern=f"(?i){pattern}")
            number = g.op("Where", is_word, flag, number)
        return number

    def _is_gap(self, name: str) -> str:
        pattern = "|".join([r"(?i)\s*", *map(re.escape, GAPS)])
        return self._graph.op("RegexFullMatch", self._values[name], pattern=pattern)


def _texts(labels: np.ndarray) -> pd.Series:
    return pd.Series(labels, dtype=object).dropna().map(spelled)
