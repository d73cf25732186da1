"""Writing a policy as an ONNX file. The packages for that are an extra, and load only here."""

from importlib.util import find_spec
from pathlib import Path

from orlbook._utils.errors import InputError
from orlbook._utils.files import replacing
from orlbook.policies.onnx.blueprint import Blueprint


def write_onnx(blueprint: Blueprint, path: Path) -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(f'export needs {", ".join(missing)}: pip install "orlbook[onnx]"')
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
    from orlbook.policies.onnx.model import model_of

    content = model_of(blueprint).SerializeToString()
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
