"""A tree as tensors.

Standardized float32 inputs would blur a threshold. So a tree's encoder has an input for each, the
value's distance beyond it, whose sign is exact and which is zero if it is missing. Every test
then asks whether any of some inputs is positive.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook.fitting.encoder import Encoder
from orlbook.learners.networks.heads import Head
from orlbook.learners.trained.units import Units
from orlbook.learners.trees.nodes import FEW_LABELS, Among, Beyond, Leaf, Node, forks
from orlbook.logs.cells import GAPS
from orlbook.logs.labels import spelled, spellings
from orlbook.logs.space import UNSEEN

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
    """An encoder of nothing but what the tests ask, and the inputs that each looks at."""
    if (old := units.encoder) is None or not tests:
        return replace(units, encoder=None), []
    cuts = [test for test in tests if isinstance(test, Beyond)]
    numbers, gappy = [cut.column for cut in cuts], old.numbers[old.gappy].tolist()
    asked: dict[int, list[int]] = {}
    for test in (test for test in tests if isinstance(test, Among)):
        asked.setdefault(test.column, []).extend(old.levels[test.column][[*test.labels]].tolist())
    new = Encoder(
        space=old.space,
        numbers=old.numbers.new_tensor(numbers),
        center=torch.tensor([cut.sign * cut.cut for cut in cuts], dtype=torch.float64),
        scale=torch.tensor([cut.sign for cut in cuts], dtype=torch.float64),
        gappy=old.gappy.new_tensor([i for i, column in enumerate(numbers) if column in gappy]),
        levels={column: _levels(old, column, codes) for column, codes in asked.items()},
    )
    labelled = [(column, code) for column, codes in new.levels.items() for code in codes.tolist()]
    input_of = {pair: len(cuts) + len(new.gappy) + i for i, pair in enumerate(labelled)}
    inputs = [
        [cuts.index(test)]
        if isinstance(test, Beyond)
        else [input_of[test.column, int(old.levels[test.column][i])] for i in test.labels]
        for test in tests
    ]
    return replace(units, encoder=new), inputs


def _levels(encoder: Encoder, column: int, asked: list[int]) -> Tensor:
    """All of a few labels. Of many, those that are asked about, and one input for any other.

    A label also stays if, once forgotten, it would be read as one of those or as a missing value.
    """
    codes, space = encoder.levels[column], encoder.space
    labels = space.labels if space.discrete else space.columns[column].labels
    if len(codes) <= FEW_LABELS or labels is None or labels.ndim > 1:
        return codes
    kept = [code for code in asked if code >= 0]
    texts, taken_for = pd.Series(labels).map(spelled), spellings(labels[kept]).index if kept else []
    alike = np.flatnonzero(texts.isin(taken_for) | texts.str.lower().isin(GAPS))
    return torch.tensor(sorted({*asked, *alike.tolist(), *codes[codes < 0].tolist(), UNSEEN}))


def _ways(node: Node, number: int, way: dict[int, int]) -> Iterator[tuple[Leaf, dict[int, int]]]:
    """Each leaf, with how the tests above it came out. They are numbered as by `forks`."""
    if isinstance(node, Leaf):
        yield node, way
    else:
        yield from _ways(node.yes, number + 1, way | {number: 1})
        yield from _ways(node.no, number + 1 + len(list(forks(node.yes))), way | {number: -1})
