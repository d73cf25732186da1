"""Policy trees: a few readable rules, chosen to maximize doubly robust scores.

`orlbook.train("tree", log, depth=2)` fits one, and its `rules()` prints it.
"""

from orlbook.learners.algorithms.tree import Tree

__all__ = ["Tree"]
