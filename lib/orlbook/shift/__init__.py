"""Distribution shift where it can be computed: bounds, constraints, tabular CQL and a detector."""

from orlbook.shift._bounds import Bound, kl_bound, trpo_bound, tv_bound
from orlbook.shift._conservative import (
    conservative_q_learning,
    conservative_step,
    conservative_values,
    sufficient_alpha,
)
from orlbook.shift._constraints import tilt
from orlbook.shift._detector import Detector
from orlbook.shift._divergences import kl_divergence, total_variation
from orlbook.shift._empirical import empirical_mdp

__all__ = [
    "Bound",
    "Detector",
    "conservative_q_learning",
    "conservative_step",
    "conservative_values",
    "empirical_mdp",
    "kl_bound",
    "kl_divergence",
    "sufficient_alpha",
    "tilt",
    "total_variation",
    "trpo_bound",
    "tv_bound",
]
