"""An ONNX graph, written one operator at a time."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

# The first sets that have regular expressions, and look-ups of doubles.
OPSETS = {"": 20, "ai.onnx.ml": 4}


class Graph:
    """Values are known by their names. Those that it makes differ from all the `reserved` ones."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.proto = onnx.GraphProto(name="policy")
        self._prefix, self._counter = "orlbook/", count()
        self._refusals: list[str] = []
        while any(name.startswith(self._prefix) for name in reserved):
            self._prefix += "/"

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """The first output of an operator. An input that is no name is a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        outputs = [self._fresh() for _ in range(2 if kind == "StringSplit" else 1)]
        self.proto.node.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs[0]

    def look_up(self, x: str, keys: np.ndarray, values: np.ndarray, default: Any) -> str:
        """The integer that belongs to each of `x`: strings, integers or doubles, as `keys` are."""
        parts = {"keys": keys, "values": values.astype(np.int64), "default": np.array([default])}
        tensors = {f"{name}_tensor": numpy_helper.from_array(part) for name, part in parts.items()}
        return self.op("LabelEncoder", x, domain="ai.onnx.ml", **tensors)

    def stack(self, columns: Sequence[str]) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", x, [1]) for x in columns), axis=1)

    def include(self, part: onnx.GraphProto, inputs: Sequence[str]) -> str:
        """The output of another graph."""
        part = compose.add_prefix_graph(part, f"{self._fresh()}/")
        for ours, theirs in zip(inputs, part.input, strict=True):
            self.proto.node.append(helper.make_node("Identity", [ours], [theirs.name]))
        self.proto.node.extend(part.node)
        self.proto.initializer.extend(part.initializer)
        return part.output[0].name

    def refuse(self, rows: str, why: str) -> None:
        """Make a run fail if any of [n] booleans is true.

        ONNX has no assertion, but an index out of range is an error, which names its node.
        """
        self._refusals.append(self.op("Gather", [0], self.cast(rows, np.int64), name=why))

    def checked(self, x: str) -> str:
        """`x`, which now waits for every refusal, so that none of them is pruned."""
        if not self._refusals:
            return x
        zero = self.op("ReduceSum", self.op("Concat", *self._refusals, axis=0), keepdims=0)
        return self.op("Add", x, self.op("CastLike", zero, x))

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=element_type(dtype))

    def _constant(self, value: Any) -> str:
        name = self._fresh()
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _fresh(self) -> str:
        return f"{self._prefix}{next(self._counter)}"


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def type_name(value: onnx.ValueInfoProto) -> str:
    return TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
