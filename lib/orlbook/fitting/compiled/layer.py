"""Putting the kernels of `layer.cpp` in the place of a graph's float32 layers on the CPU."""

from importlib import resources
from typing import Any

import torch
from torch import Tensor, fx

SOURCE = resources.files(__package__).joinpath("layer.cpp").read_text("utf-8")
aten = torch.ops.aten
_SCHEMAS = {
    "layer": "(Tensor x, Tensor weight, Tensor? bias, Tensor? gate, bool relu) -> Tensor",
    "layer_norm": "(Tensor x, Tensor? gradient, float eps, bool relu) -> Tensor",
}
for name, schema in _SCHEMAS.items():
    torch.library.define(f"orlbook::{name}", schema, tags=[torch.Tag.flexible_layout])
DECLARATIONS = {
    getattr(torch.ops.orlbook, name).default: [
        SOURCE[SOURCE.index(f"AOTITorchError aoti_torch_cpu_{name}(") :].partition(" {")[0]
    ]
    for name in _SCHEMAS
}
_RELU = (aten.relu.default, aten.relu_.default)
_LAYER_NORM_GRADIENT = aten.native_layer_norm_backward.default


@torch.library.register_fake("orlbook::layer")
def _(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:2], weight.shape[2])


@torch.library.register_fake("orlbook::layer_norm")
def _(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def fuse_layers(module: fx.GraphModule) -> None:
    """A product takes in its bias, and the ReLU or the ReLU's slope that alone uses it."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target not in (aten.bmm.default, aten.baddbmm.default) or node.kwargs:
            continue
        *bias, x, weight = node.args
        result = node.meta["val"]
        if not (result.is_cpu and result.dtype == torch.float32 and x.meta["val"].numel()):
            continue
        if bias and bias[0].meta["val"].shape != result[:, :1].shape:
            continue
        last, gate, relu = node, None, False
        if len(node.users) == 1:
            (user,) = node.users
            if user.target in _RELU:
                last, relu = user, True
            elif user.target is aten.threshold_backward.default and user.args[::2] == (node, 0):
                last, gate = user, user.args[1]
        _replace(last, torch.ops.orlbook.layer, x, weight, bias[0] if bias else None, gate, relu)
        if last is not node:
            graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=aten.native_layer_norm.default):
        _fuse_layer_norm(node)
    module.recompile()


def _fuse_layer_norm(node: Any) -> None:
    """With the ReLU after it, and its gradient, which finds the mean and the spread again."""
    x, axes, gain, shift, eps = node.args
    value = x.meta["val"]
    if gain or shift or (value.ndim, len(axes), value.dtype) != (3, 1, torch.float32):
        return
    parts, kernel = {user.args[1]: user for user in node.users}, torch.ops.orlbook.layer_norm
    uses_of_the_mean = parts[1].users if 1 in parts else ()
    for backward in [x for x in uses_of_the_mean if x.target is _LAYER_NORM_GRADIENT]:
        for user in list(backward.users):
            if user.args[1] == 0:
                _replace(user, kernel, x, backward.args[0], eps, False)
        _erase_unused(*backward.users, backward)
    user, *others = parts[0].users
    relu = user.target in _RELU and not others
    _replace(user if relu else parts[0], kernel, x, None, eps, relu)
    _erase_unused(*node.users, node)


def _replace(old: fx.Node, operator: Any, *arguments: Any) -> None:
    with old.graph.inserting_before(old):
        new = old.graph.call_function(operator.default, arguments)
    new.meta = old.meta
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def _erase_unused(*nodes: fx.Node) -> None:
    for node in nodes:
        if not node.users:
            node.graph.erase_node(node)
