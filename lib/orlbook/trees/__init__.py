"""Policy trees: a few readable rules, chosen to maximize doubly robust scores.

`orlbook.train("tree", log, depth=2)` fits one, and its `rules()` prints it.
"""

from orlbook.learners import HEADS, LEARNERS
from orlbook.trees._head import TreeHead
from orlbook.trees._learner import Tree, TreeSettings

LEARNERS.append(Tree)
HEADS.append(TreeHead)

__all__ = ["Tree", "TreeSettings"]
