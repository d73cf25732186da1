"""The former home of three checks."""

from orlbook.ope.diagnostics.markov import history_effect
from orlbook.ope.diagnostics.variance import tail_index, variance_count

__all__ = ["history_effect", "tail_index", "variance_count"]
