"""What a tree is made of, and where it sends the rows of a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

# By position in the state: numbers as floats with NaN if missing, and labels as integers from 0.
Table: TypeAlias = Mapping[int, np.ndarray]
# Of a column with more labels, a tree keeps and prints only those that it asks about.
FEW_LABELS = 12


@dataclass(frozen=True)
class Beyond:
    """`sign * x > cut`. A missing value never passes, so a cut of -inf asks only for a value."""

    column: int
    sign: int
    cut: float

    def passes(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return self.sign * table[self.column][rows] > self.cut


@dataclass(frozen=True)
class Among:
    """The label is one of these. A new label never passes."""

    column: int
    labels: tuple[int, ...]

    def passes(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return np.isin(table[self.column][rows], self.labels)


@dataclass(frozen=True)
class Leaf:
    """`option` is a column of the scores. A finished leaf also has its ranking and its size."""

    option: int
    ranking: tuple[int, ...] = ()
    n_rows: int = 0


@dataclass(frozen=True)
class Fork:
    test: Beyond | Among
    yes: "Node"
    no: "Node"

    def divide(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes = self.test.passes(table, rows)
        return rows[passes], rows[~passes]


Node: TypeAlias = Leaf | Fork


def options_taken(node: Node, table: Table, rows: np.ndarray) -> np.ndarray:
    if isinstance(node, Leaf):
        return np.full(len(rows), node.option)
    passes, taken = node.test.passes(table, rows), np.empty(len(rows), int)
    taken[passes] = options_taken(node.yes, table, rows[passes])
    taken[~passes] = options_taken(node.no, table, rows[~passes])
    return taken


def forks(node: Node) -> Iterator[Fork]:
    """Parents first, and `yes` before `no`."""
    if isinstance(node, Fork):
        yield node
        yield from forks(node.yes)
        yield from forks(node.no)
