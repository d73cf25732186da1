"""A whole policy as one ONNX model: its inputs, its decision, and the action's own labels."""

import json
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper

from orlbook._utils.errors import InputError
from orlbook.logs.labels import spelled
from orlbook.logs.masks import governed
from orlbook.policies.onnx.blueprint import Blueprint
from orlbook.policies.onnx.graph import Graph, element_type, model_around, type_name
from orlbook.policies.onnx.inputs import Inputs
from orlbook.policies.onnx.tracing import trace


def model_of(policy: Blueprint) -> onnx.ModelProto:
    names = [*(policy.space.names if policy.space else ()), *(x.name for x in policy.masks)]
    if "" in names:
        raise InputError(
            f"{policy.source} cannot be exported: it reads a column whose header is empty, and an "
            "ONNX input needs a name. Name the column, and train again."
        )
    # Inputs and outputs share one set of names, and the user's come first.
    output = "action"
    while output in names:
        output += "_"
    g = Graph(names)
    inputs, examples = Inputs(g), _examples(policy)
    with torch.no_grad():
        action = policy.decide(*examples).numpy()
    decision = g.checked(_decision(policy, g, inputs, examples, action[:1]))
    about: dict[str, Any] = {"columns": policy.action_names} if policy.action_names else {}
    if policy.action_labels is not None:
        labels = _typed(policy.action_labels)
        # Column by column: of a row of strings, onnxruntime's Gather copies only the first.
        parts = [g.op("Gather", x, decision) for x in labels.reshape(len(labels), -1).T]
        decision, action = parts[0] if labels.ndim == 1 else g.stack(parts), labels[action]
        about["labels"] = labels.tolist()

    shape = ["n" if names else 1, *action.shape[1:]]
    result = helper.make_tensor_value_info(output, element_type(action.dtype), shape)
    g.proto.node.append(helper.make_node("Identity", [decision], [output]))
    g.proto.output.append(result)
    model = model_around(g.proto, producer_name="orlbook")
    described = {
        "inputs": list(inputs.described.values()),
        "output": {"name": output, "type": type_name(result), **about},
    }
    helper.set_model_props(model, {key: _json(x) for key, x in described.items()})
    return model


def _examples(policy: Blueprint) -> list[torch.Tensor]:
    space, rows = policy.space, 3
    if space is None or space.discrete:
        state = torch.zeros(rows, dtype=torch.long)
    else:
        state = torch.zeros(rows, len(space.columns), dtype=torch.float64)
    flags = torch.ones(rows, len(policy.masks), dtype=torch.bool)
    return [state, flags] if policy.masks else [state]


def _decision(
    policy: Blueprint, g: Graph, inputs: Inputs, examples: list[torch.Tensor], first: np.ndarray
) -> str:
    """[n] action numbers, or [n, k] amounts. `first` is the decision for a row of `examples`."""
    space = policy.space
    state = inputs.state(space, takes_gaps=policy.takes_gaps) if space else None
    if policy.is_table:
        assert space is not None and space.labels is not None and state is not None
        g.refuse(g.op("Less", state, 0), "the table has no row for a state")
        if not policy.masks:
            return g.op("Gather", policy.decide(torch.arange(len(space.labels))).numpy(), state)
    if not policy.masks:
        if state is None:
            return g.op("Identity", first)
        return g.include(trace(policy.decide, examples, policy.source), [state])

    assert policy.action_labels is not None
    columns = [inputs.mask(mask.name, mask.action) for mask in policy.masks]
    flags, governs = g.stack(columns), governed(policy.masks, policy.action_labels).float().numpy()
    vetoes = g.op("MatMul", g.cast(g.op("Not", flags), np.float32), governs)
    g.refuse(g.cast(g.op("ReduceMin", vetoes, [1], keepdims=0), bool), "no action is allowed")
    state = state or g.op("Expand", 0, g.op("Shape", columns[0]))
    return g.include(trace(policy.decide, examples, policy.source), [state, flags])


def _typed(labels: np.ndarray) -> np.ndarray:
    """A tensor has one type, so numbers that stand beside text become text."""
    if (plain := np.array(labels.tolist())).dtype.kind in "bif":
        return plain
    texts = np.frompyfunc(lambda x: x if isinstance(x, str) else spelled(x), 1, 1)
    return texts(labels.astype(object))


def _json(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False, default=lambda x: np.asarray(x).tolist())
