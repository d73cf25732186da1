"""Torch may change its private parts in any release, so only compiled training may use them."""

import ast
from pathlib import Path

import pytest
import torch

import orlbook

PACKAGE = Path(orlbook.__file__).parent
# What every module has, and so could be reached with no word of torch in sight.
INHERITED = set(dir(torch.nn.Module()))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            paths = [ast.unparse(node).partition("(")[0]]
            found |= {node.attr} if is_private(node.attr) and node.attr in INHERITED else set()
        elif isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [start + alias.name for alias in node.names]
        else:
            continue
        for top, *rest in (path.split(".") for path in paths):
            if top in ("torch", "nn") and any(is_private(x) or x == "ops" for x in rest):
                found.add(".".join([top, *rest]))
    return found


def test_only_the_compiled_package_uses_private_parts_of_torch():
    users = {
        path.parent.relative_to(PACKAGE).as_posix(): found
        for path in PACKAGE.rglob("*.py")
        if (found := private_uses(path.read_text(encoding="utf-8")))
    }
    assert users.keys() == {"fitting/compiled"}, users


@pytest.mark.parametrize(
    "line",
    [
        "torch._fused_adam_(x)",
        "torch.ops.mkldnn.linear(x)",
        "weights._parameters.values()",
        "from torch.utils._python_dispatch import TorchDispatchMode",
    ],
)
def test_a_private_use_is_caught(line):
    assert private_uses(line)
