"""A tree as tensors.

Standardized float32 inputs would blur a threshold. So the encoder gets one more input for each,
the value's distance beyond it, whose sign is exact and which is zero for a gap. Every test then
asks whether any of some inputs is positive.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from orlbook.learners.networks.heads import Head
from orlbook.learners.trained.units import Units
from orlbook.learners.trees.nodes import Among, Beyond, Leaf, Node, forks

# Logits this far apart put all the probability on the first action that is allowed.
_STEP = 1000.0


class TreeHead(Head):
    """There is always one more test than the tree has, which never passes, so that none is empty.

    Attributes:
        tests: [d, F], the inputs that each test looks at.
        paths: [F, L], 1 or -1 where the way to a leaf passes or fails a test.
        passes: [L], how many it passes.
        logits: [L, A].
    """

    kind = "tree"
    tests: Tensor
    paths: Tensor
    passes: Tensor
    logits: Tensor

    def __init__(self, *, n_inputs: int, n_leaves: int, n_actions: int, text: str) -> None:
        super().__init__(n_inputs=n_inputs, n_leaves=n_leaves, n_actions=n_actions, text=text)
        self.register_buffer("tests", torch.zeros(n_inputs, n_leaves))
        self.register_buffer("paths", torch.zeros(n_leaves, n_leaves))
        self.register_buffer("passes", torch.zeros(n_leaves))
        self.register_buffer("logits", torch.zeros(n_leaves, n_actions))

    @classmethod
    def of(cls, tree: Node, units: Units, text: str) -> tuple[Self, Units]:
        """The head, and the units that it needs. Leaves rank the actions of `units`."""
        tests = [fork.test for fork in forks(tree)]
        units, inputs = _inputs_for(tests, units)
        head = cls(
            n_inputs=units.n_inputs, n_leaves=len(tests) + 1, n_actions=units.n_actions, text=text
        )
        for i, own in enumerate(inputs):
            head.tests[own, i] = 1
        for i, (leaf, way) in enumerate(_ways(tree, 0, {})):
            head.paths[list(way), i] = torch.tensor(list(way.values())).float()
            head.logits[i, list(leaf.ranking)] = -_STEP * torch.arange(units.n_actions)
        head.passes.copy_((head.paths > 0).sum(0))
        return head, units

    def forward(self, inputs: Tensor, previous: Any) -> Tensor:
        passed = (inputs > 0).float() @ self.tests > 0
        return (passed.float() @ self.paths == self.passes).float() @ self.logits

    def rules(self) -> str:
        return str(self.config["text"])


def _inputs_for(tests: list[Beyond | Among], units: Units) -> tuple[Units, list[list[int]]]:
    if (old := units.encoder) is None:
        return units, []
    cuts = [test for test in tests if isinstance(test, Beyond)]

    def longer(x: Tensor, more: list[Any]) -> Tensor:
        return torch.cat([x, x.new_tensor(more)])

    new = replace(
        old,
        limits=None,
        numbers=longer(old.numbers, [x.column for x in cuts]),
        center=longer(old.center.double(), [x.sign * x.cut for x in cuts]),
        scale=longer(old.scale.double(), [x.sign for x in cuts]),
    )
    start, first_input = len(new.numbers) + len(new.gappy), {}
    for column, codes in new.levels.items():
        first_input[column], start = start, start + len(codes)
    inputs = [
        [len(old.numbers) + cuts.index(test)]
        if isinstance(test, Beyond)
        else [first_input[test.column] + label for label in test.labels]
        for test in tests
    ]
    return replace(units, encoder=new), inputs


def _ways(node: Node, number: int, way: dict[int, int]) -> Iterator[tuple[Leaf, dict[int, int]]]:
    """Each leaf, with how the tests above it came out. They are numbered as by `forks`."""
    if isinstance(node, Leaf):
        yield node, way
    else:
        yield from _ways(node.yes, number + 1, way | {number: 1})
        yield from _ways(node.no, number + 1 + len(list(forks(node.yes))), way | {number: -1})
