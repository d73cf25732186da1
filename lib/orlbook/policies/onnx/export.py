"""Writing a policy as an ONNX file. The packages for that are an extra, and load only here."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError
from orlbook._utils.files import check_suffix, replacing
from orlbook._utils.progress import stage

PACKAGES = ("onnx", "onnxruntime", "onnxscript")


@stage("export")
def write_onnx(policy: Any, path: Path, *, table: np.ndarray | None = None) -> None:
    """`policy` is traced, unless a `table` of [S, A] scores, none below zero, ranks its actions."""
    if not all(map(find_spec, PACKAGES)):
        raise InputError(f"export needs the ONNX packages: pip install {' '.join(PACKAGES)}")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
    check_suffix(path, ".onnx")
    from orlbook.policies.onnx.model import model_of

    content = model_of(policy, table).SerializeToString()
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
