"""From a table's columns to a policy's tensors, in ONNX operators: what `Space.from_frame` does."""

import re
from typing import Any

import numpy as np
import pandas as pd
from onnx import helper, numpy_helper

from orlbook.logs.cells import GAPS
from orlbook.logs.labels import FLAGS, spelled, spellings
from orlbook.logs.masks import Mask
from orlbook.logs.space import Column, Space
from orlbook.policies.onnx.graph import Graph, element_type, type_name

_EMPTY, _END = np.array("", object), "\x03"
# All that `str.strip` takes off.
_SPACE = r"[\p{Z}\t-\r\x1c-\x1f\x85]"


class Inputs:
    """Declares each column once, however many uses it has.

    Attributes:
        described: For each input, what the file's metadata says of it.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._texts: dict[str, str] = {}
        self.described: dict[str, dict[str, Any]] = {}

    def state(self, space: Space, *, takes_missing: bool) -> str:
        """[n] integers or [n, d] doubles."""
        g = self._graph
        for column in space.columns:
            self._declare_column(column)
        if space.labels is not None:
            return self._position(space.names[0], space.labels)
        columns = [self._coded(column, takes_missing=takes_missing) for column in space.columns]
        if not space.discrete:
            return g.stack(columns)
        whole = g.op("Equal", columns[0], g.op("Floor", columns[0]))
        g.refuse(g.op("Not", whole), f"the column {space.names[0]} takes whole numbers")
        return g.cast(columns[0], np.int64)

    def mask(self, mask: Mask) -> str:
        """[n] booleans. A column that is part of the state too keeps the type that it has there."""
        g, name = self._graph, mask.name
        if name not in self.described:
            self._declare(name, bool, kind="mask")
        about = self.described[name]
        about["allows"] = [*about.get("allows", []), mask.action]
        if about["type"] == "bool":
            return name
        number = self._number(name)
        yes, no = (g.op("Equal", number, x) for x in (1.0, 0.0))
        g.refuse(g.op("Not", g.op("Or", yes, no)), f"the mask {name} takes a flag")
        return yes

    def optional_mask(self, mask: Mask, *, like: str) -> str:
        """One that is true unless it is fed."""
        g = self._graph
        if mask.name not in self.described:
            self._declare(mask.name, bool, kind="mask", optional=True)
            g.proto.initializer.append(numpy_helper.from_array(np.ones(1, bool), mask.name))
        return g.op("Expand", self.mask(mask), g.op("Shape", like))

    def _declare_column(self, column: Column) -> None:
        kind = "flag" if column.is_flag else column.kind
        if column.labels is None:
            return self._declare(column.name, float, kind=kind)
        known = pd.Series(column.labels, dtype=object).dropna().infer_objects()
        numbers = known.dtype.kind in "biuf" and (known.astype(float).abs() < 2**53).all()
        labels = known.tolist() if numbers else [spelled(x) for x in known]
        return self._declare(column.name, float if numbers else object, kind=kind, labels=labels)

    def _declare(self, name: str, dtype: type, **about: Any) -> None:
        shape = [None if about.get("optional") else "n"]
        value = helper.make_tensor_value_info(name, element_type(dtype), shape, about["kind"])
        self._graph.proto.input.append(value)
        self.described[name] = {"name": name, "type": type_name(value), **about}
        if dtype is object:
            self._texts[name] = self._trimmed(name)

    def _trimmed(self, name: str) -> str:
        """ONNX trims only plain spaces. One tab or no-break space is split off, more refused."""
        g, text = self._graph, self._piece(name, 0, maxsplit=0)
        for space in "\t", "\u00a0":
            padded = g.op("RegexFullMatch", text, pattern=f"(?s){space}.*")
            text = g.op("Where", padded, self._piece(text, 1, delimiter=space, maxsplit=1), text)
            padded = g.op("RegexFullMatch", text, pattern=f"(?s).*{space}")
            ended = g.op("StringConcat", text, np.array(_END, object))
            text = g.op("Where", padded, self._piece(ended, 0, delimiter=space + _END), text)
        text = self._piece(text, 0, maxsplit=0)
        padded = g.op("RegexFullMatch", text, pattern=f"(?s){_SPACE}.*|.*{_SPACE}")
        g.refuse(padded, f"the column {name} takes text without white space around it")
        return text

    def _piece(self, text: str, place: int, **how: Any) -> str:
        """One piece of each row, blank where it has fewer. Splitting at no delimiter trims."""
        g = self._graph
        blank = g.op("Unsqueeze", g.op("Expand", _EMPTY, g.op("Shape", text)), [1])
        pieces = g.op("Concat", g.op("StringSplit", text, **how), blank, blank, axis=1)
        return g.op("Gather", pieces, place, axis=1)

    def _coded(self, column: Column, *, takes_missing: bool) -> str:
        """[n] doubles: a number, a flag or a label's code, and NaN for a missing value."""
        g, name = self._graph, column.name
        if column.kind == "label" and column.labels is not None:
            codes = g.cast(self._position(name, column.labels), float)
            missing = g.op("And", self._is_missing(name), g.op("Less", codes, 0.0))
            return g.op("Where", missing, np.nan, codes)
        number = self._number(name)
        if name in self._texts:
            wrong = g.op("And", g.op("IsNaN", number), g.op("Not", self._is_missing(name)))
            g.refuse(wrong, f"the column {name} takes a flag")
        else:
            wrong = g.op("IsInf", number)
            wrong = wrong if takes_missing else g.op("Or", wrong, g.op("IsNaN", number))
            g.refuse(wrong, f"the column {name} takes finite numbers")
        return number

    def _position(self, name: str, labels: np.ndarray) -> str:
        """As `positions` finds a number or text, or the number or date that prints as this text."""
        g = self._graph
        if not len(labels):
            return g.op("Expand", -1, g.op("Shape", name))
        if name in self._texts:
            places = spellings(labels)
            return g.look_up(
                self._texts[name], places.index.to_numpy(object), places.to_numpy(), -1
            )
        numbers = pd.Series(labels).dropna().astype(float)
        return g.look_up(name, numbers.to_numpy(), numbers.index.to_numpy(), -1)

    def _number(self, name: str) -> str:
        """[n] doubles. Text that spells no flag is NaN."""
        if name not in self._texts:
            return name
        g = self._graph
        number: Any = np.nan
        for flag in 0.0, 1.0:
            pattern = "|".join(re.escape(word) for word in FLAGS if FLAGS[word] == flag)
            is_word = g.op("RegexFullMatch", self._texts[name], pattern=f"(?i){pattern}")
            number = g.op("Where", is_word, flag, number)
        return number

    def _is_missing(self, name: str) -> str:
        if name not in self._texts:
            return self._graph.op("IsNaN", name)
        pattern = "(?i)" + "|".join(map(re.escape, GAPS))
        return self._graph.op("RegexFullMatch", self._texts[name], pattern=pattern)
