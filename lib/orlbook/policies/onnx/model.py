"""A whole policy as one ONNX model: its inputs, its decision, and the action's own labels."""

import json
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.logs.labels import spelled
from orlbook.logs.masks import Mask, governed
from orlbook.logs.space import Space
from orlbook.policies.masking import other_masks
from orlbook.policies.onnx.graph import OPSETS, Graph, element_type, type_name
from orlbook.policies.onnx.inputs import Inputs
from orlbook.policies.onnx.tracing import trace

_MOST_OPTIONAL = 100


def model_of(policy: Any, table: np.ndarray | None) -> onnx.ModelProto:
    """The policy's `source` may hold a path, so that stays out of the file."""
    space = policy.state_space
    names = [*(space.names if space else ()), *(x.name for x in policy.masks)]
    if "" in names or (space and space.discrete and len(space.columns) > 1):
        raise InputError(f"{policy.source} cannot be exported: each input needs a column's name.")
    # Inputs and outputs share one set of names, and the user's come first.
    output = "action"
    while output in names:
        output += "_"
    inputs = Inputs(g := Graph(names))
    state = inputs.state(space, takes_missing=policy.takes_missing) if space else None
    with torch.no_grad():
        action = policy.mode(example := _example(space)).numpy()
        if table is not None:
            decision = _looked_up(policy, table, g, inputs, state)
        elif policy.masks:
            decision = _traced_within_masks(policy, g, inputs, state)
        elif state is None:
            decision = g.op("Identity", action[:1])
        else:
            decision = g.include(trace(policy.mode, [example], policy.source), [state])
    decision = g.checked(decision)
    about: dict[str, Any] = {"columns": policy.action_space.names} if policy.action_space else {}
    if policy.action_labels is not None:
        labels = _typed(policy.action_labels)
        # Column by column: of a row of strings, onnxruntime's Gather copies only the first.
        parts = [g.op("Gather", x, decision) for x in labels.reshape(len(labels), -1).T]
        decision, action = parts[0] if labels.ndim == 1 else g.stack(parts), labels[action]
        about["labels"] = labels.tolist()
    shape = ["n" if names else 1, *action.shape[1:]]
    result = helper.make_tensor_value_info(output, element_type(action.dtype), shape)
    g.proto.node.append(helper.make_node("Identity", [decision], [output]))
    return _described(g, inputs, result, about)


def _described(
    g: Graph, inputs: Inputs, result: onnx.ValueInfoProto, about: dict[str, Any]
) -> onnx.ModelProto:
    g.proto.output.append(result)
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    model = helper.make_model_gen_version(g.proto, opset_imports=opsets, producer_name="orlbook")
    output = {"name": result.name, "type": type_name(result), **about}
    described = {"inputs": list(inputs.described.values()), "output": output}
    helper.set_model_props(model, {key: _json(x) for key, x in described.items()})
    return model


def _example(space: Space | None) -> Tensor:
    if space is None or space.discrete:
        return torch.zeros(3, dtype=torch.long)
    return torch.zeros(3, len(space.columns), dtype=torch.float64)


def _looked_up(policy: Any, table: np.ndarray, g: Graph, inputs: Inputs, state: str | None) -> str:
    """A table has no log to tell which actions have masks, so it takes one for any."""
    labels = np.arange(table.shape[1]) if policy.action_labels is None else policy.action_labels
    flags = {mask: inputs.mask(mask) for mask in policy.masks}
    if state is None:
        scores = g.op("Identity", table)
    else:
        g.refuse(g.op("Less", state, 0), "the table has no row for a state")
        scores = g.op("Gather", table.astype(float), state)
        others = other_masks(policy.masks, labels) if len(labels) <= _MOST_OPTIONAL else ()
        flags |= {mask: inputs.optional_mask(mask, like=state) for mask in others}
    if flags:
        scores = g.op("Where", _permitted(g, flags, labels), scores, -1.0)
    return g.op("ArgMax", scores, axis=1, keepdims=0)


def _traced_within_masks(policy: Any, g: Graph, inputs: Inputs, state: str | None) -> str:
    def decide(state: Tensor, permitted: Tensor) -> Tensor:
        return policy.probs_among(state, permitted).masked_fill(~permitted, -1).argmax(-1)

    assert policy.action_labels is not None
    flags = {mask: inputs.mask(mask) for mask in policy.masks}
    state = state or g.op("Expand", 0, g.op("Shape", flags[policy.masks[0]]))
    examples = _example(policy.state_space), torch.ones(3, len(policy.action_labels)).bool()
    permitted = _permitted(g, flags, policy.action_labels)
    return g.include(trace(decide, examples, policy.source), [state, permitted])


def _permitted(g: Graph, flags: dict[Mask, str], labels: np.ndarray) -> str:
    """[n, A] booleans, as `logs.masks.permitted` gives them."""
    forbids = g.cast(g.op("Not", g.stack(list(flags.values()))), np.float32)
    vetoes = g.op("MatMul", forbids, governed(list(flags), labels).float().numpy())
    g.refuse(g.cast(g.op("ReduceMin", vetoes, [1], keepdims=0), bool), "no action is allowed")
    return g.op("Not", g.cast(vetoes, bool))


def _typed(labels: np.ndarray) -> np.ndarray:
    """A tensor has one type, so numbers that stand beside text become text."""
    if (plain := np.array(labels.tolist())).dtype.kind in "bif":
        return plain
    texts = np.frompyfunc(lambda x: x if isinstance(x, str) else spelled(x), 1, 1)
    return texts(labels.astype(object))


def _json(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False, default=lambda x: np.asarray(x).tolist())
