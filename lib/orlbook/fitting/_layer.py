"""Putting the kernel of `_layer.cpp` in the place of a graph's float32 products on the CPU."""

from importlib import resources
from typing import Any

import torch
from torch import Tensor, fx

SOURCE = resources.files(__package__).joinpath("_layer.cpp").read_text("utf-8")
DECLARATION = SOURCE[SOURCE.index("AOTITorchError aoti_torch_cpu_layer") :].partition(" {")[0]
aten = torch.ops.aten
torch.library.define(
    "orlbook::layer",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor? gate, bool relu) -> Tensor",
    tags=[torch.Tag.flexible_layout],
)


@torch.library.register_fake("orlbook::layer")
def _(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(*x.shape[:2], weight.shape[2])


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
            if user.target in (aten.relu.default, aten.relu_.default):
                last, relu = user, True
            elif user.target is aten.threshold_backward.default and user.args[::2] == (node, 0):
                last, gate = user, user.args[1]
        with graph.inserting_before(last):
            arguments = x, weight, bias[0] if bias else None, gate, relu
            fused = graph.call_function(torch.ops.orlbook.layer.default, arguments)
        fused.meta = last.meta
        last.replace_all_uses_with(fused)
        for old in dict.fromkeys([last, node]):
            graph.erase_node(old)
    module.recompile()
