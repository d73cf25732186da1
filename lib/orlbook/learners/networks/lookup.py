"""A policy that is a table, with a row for each logged combination of labels, flags and masks."""

import math
from typing import Any

import torch
from torch import Tensor

from orlbook._utils.limits import MAX_TABLE_ENTRIES
from orlbook.fitting.networks import in_chunks
from orlbook.learners.networks.actors import FORBIDDEN
from orlbook.learners.networks.heads import Head
from orlbook.learners.trained.units import Units
from orlbook.logs.log import Log
from orlbook.logs.space import Space

_EXACT_IN_A_DOUBLE = 2**53


def place_values(units: Units) -> Tensor | None:
    """[d] weights by which the positive inputs add up to a number for each state.

    None if some column is an amount, or the combinations are too many to number.
    """
    sizes = [1]
    if (encoder := units.encoder) is not None:
        if _has_amounts(encoder.space):
            return None
        flags = len(encoder.numbers) + len(encoder.gappy)
        sizes = [1] * flags + [len(codes) for codes in encoder.levels.values()]
    weights, step = list[int](), 1
    for size in sizes:
        weights += range(step, step * (size + 1), step)
        step *= size + 1
    for can_vary in [] if units.governs is None else units.governs.any(0).tolist():
        weights.append(step * can_vary)
        step *= 1 + can_vary
    return torch.tensor(weights, dtype=torch.float64) if step <= _EXACT_IN_A_DOUBLE else None


def is_countable(log: Log) -> bool:
    """Whether its states and actions are labels that a table can list."""
    if not log.discrete_actions or log.state_space is None or _has_amounts(log.state_space):
        return False
    units = Units.fit(log)
    if (weights := place_values(units)) is None:
        return False
    return min(log.n_steps, 2 * float(weights.max())) * units.n_actions <= MAX_TABLE_ENTRIES


def _has_amounts(space: Space) -> bool:
    return not all(x.kind == "label" or x.is_flag for x in space.columns)


def keys_of(inputs: Tensor, weights: Tensor) -> Tensor:
    return ((inputs > 0).double() * weights).sum(-1)


class LookupHead(Head):
    """
    Attributes:
        weights: [d], from `place_values`.
        keys: [S], in order.
        logits: [S + 1, A]. The last row is for a state that is not among the keys.
    """

    kind = "lookup"
    weights: Tensor
    keys: Tensor
    logits: Tensor

    def __init__(self, *, n_inputs: int, n_states: int, n_actions: int) -> None:
        super().__init__(n_inputs=n_inputs, n_states=n_states, n_actions=n_actions)
        self.register_buffer("weights", torch.zeros(n_inputs, dtype=torch.float64))
        self.register_buffer("keys", torch.zeros(n_states, dtype=torch.float64))
        self.register_buffer("logits", torch.zeros(n_states + 1, n_actions, dtype=torch.float64))

    @classmethod
    def of(cls, weights: Tensor, keys: Tensor, probs: Tensor) -> Head:
        config = {"n_inputs": len(weights), "n_states": len(keys), "n_actions": probs.shape[1]}
        logits = probs.log().clamp(min=FORBIDDEN)
        return cls.restore(config, {"weights": weights, "keys": keys, "logits": logits})

    def forward(self, inputs: Tensor, previous: Any) -> Tensor:
        """A binary search, written out since ONNX has none."""
        key, size = in_chunks(lambda x: keys_of(x, self.weights), inputs), len(self.keys)
        place = torch.zeros_like(key, dtype=torch.long)
        for power in reversed(range(math.ceil(math.log2(size)))):
            further = (place + 2**power).clamp(max=size - 1)
            place = torch.where(self.keys[further] <= key, further, place)
        return self.logits[torch.where(self.keys[place] == key, place, size)]
