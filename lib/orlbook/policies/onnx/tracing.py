"""The arithmetic of a policy, as torch's exporter finds it by running the policy's own code."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any
from unittest.mock import patch

import onnx
import onnxruntime
import torch
from onnxscript import ir
from torch import Tensor, nn

from orlbook._utils.errors import InputError
from orlbook.policies.onnx.graph import OPSETS


class _Module(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        # Python makes `len` an int, which would fix the number of rows. Torch's exporter swaps
        # `min` and `max` in the same way.
        with patch("builtins.len", _length):
            return self.function(*inputs)


def _length(x: Any, /, builtin: Callable[[Any], int] = len) -> int:
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else builtin(x)


def trace(
    function: Callable[..., Tensor], examples: Sequence[Tensor], source: str
) -> onnx.GraphProto:
    """`function` as a graph for any number of rows. The `examples` must have at least two."""
    rows = torch.export.Dim("n")
    shapes = (tuple({0: rows} for _ in examples),)
    try:
        with _quiet(), torch.no_grad():
            program = torch.export.export(
                _Module(function).eval(), tuple(examples), dynamic_shapes=shapes, strict=False
            )
            exported = torch.onnx.export(
                program, dynamo=True, opset_version=OPSETS[""], verbose=False
            )
            assert exported is not None
            # The exporter notes on each node the stack trace that led to it.
            ir.passes.common.ClearMetadataAndDocStringPass()(exported.model)
            model = exported.model_proto
            _open(model)
    except Exception as error:
        raise InputError(
            f"{source} cannot be exported. Its code must be torch operations that ONNX has, with "
            f"no NumPy and no branch on a tensor's values. The exporter says: {_gist(error)}"
        ) from error
    return model.graph


def _open(model: onnx.ModelProto) -> None:
    """An operator may be in the standard, and yet have no kernel for its types."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _gist(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:300]


@contextmanager
def _quiet() -> Iterator[None]:
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)
