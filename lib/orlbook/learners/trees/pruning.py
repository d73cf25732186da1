"""From the tree that a search found to one that is fit to read and to use on new rows."""

import math

import numpy as np

from orlbook.learners.trees.nodes import Among, Beyond, Fork, Leaf, Node, Table, options_taken
from orlbook.learners.trees.rankings import Rankings


def pruned(
    node: Node, table: Table, rows: np.ndarray, scores: np.ndarray, units: np.ndarray, errors: float
) -> Node:
    """A split stays if it beats one option, and either side alone, by so many standard errors.

    `scores` are [n, K], and rows that share one of the [n] `units` are not independent.
    """
    if isinstance(node, Leaf):
        return Leaf(int(scores[rows].sum(0).argmax()))

    def again(part: Node, own: np.ndarray) -> Node:
        return pruned(part, table, own, scores, units, errors)

    def earned(tree: Node) -> np.ndarray:
        return scores[rows, options_taken(tree, table, rows)]

    yes, no = node.divide(table, rows)
    whole = Fork(node.test, again(node.yes, yes), again(node.no, no))
    simpler = max([again(Leaf(0), rows), whole.yes, whole.no], key=lambda x: earned(x).sum())
    gains = earned(whole) - earned(simpler)
    error = np.linalg.norm(np.bincount(units[rows], gains - gains.mean()))
    return whole if gains.sum() > errors * error else again(simpler, rows)


def finished(node: Node, table: Table, rows: np.ndarray, rankings: Rankings) -> Node:
    """Leaves get their rankings, and thresholds become round. No row changes its side.

    What training never met fails a test. So tests are turned to send a new label with most of the
    rows, and a missing value, in a column that had none, with that column's mean.
    """
    if isinstance(node, Leaf):
        return Leaf(node.option, rankings.ranking(node.option, rows), len(rows))
    (yes, no), test, values = node.divide(table, rows), node.test, table[node.test.column]
    sides = [finished(node.yes, table, yes, rankings), finished(node.no, table, no, rankings)]
    if isinstance(test, Among):
        turn = len(yes) > len(no)
        labels = tuple(np.unique(values[no if turn else yes]).tolist())
        return Fork(Among(test.column, labels), *sides[:: -1 if turn else 1])
    if np.isnan(values[no]).all():
        return Fork(Beyond(test.column, 1, -math.inf), *sides)
    low, high = float(np.nanmax(test.sign * values[no])), float((test.sign * values[yes]).min())
    if values.mean(dtype=float) > (cut := _between(low, high)):
        return Fork(Beyond(test.column, -1, _between(-high, -low)), *sides[::-1])
    return Fork(Beyond(test.column, test.sign, cut), *sides)


def _between(low: float, high: float) -> float:
    """The middle, in the fewest digits that keep it strictly inside. Failing that, `low`."""
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    candidates = (round(low / 2 + high / 2, digits) for digits in range(coarsest, coarsest + 19))
    return next((x for x in candidates if low < x < high), low)
