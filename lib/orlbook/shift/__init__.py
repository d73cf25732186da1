"""Distribution shift where it can be computed: bounds, constraints, pessimism and a detector."""

from orlbook.shift.bounds import kl_bound, kl_divergence, total_variation, trpo_bound, tv_bound
from orlbook.shift.conservative import (
    conservative_q_learning,
    conservative_step,
    conservative_values,
)
from orlbook.shift.constraints import tilt
from orlbook.shift.detector import Detector
from orlbook.shift.empirical import empirical_mdp
from orlbook.shift.pessimism import (
    concentrability,
    lower_confidence_bounds,
    pessimistic_value_iteration,
)
from orlbook.shift.safe import bernstein_bound

__all__ = [
    "Detector",
    "bernstein_bound",
    "concentrability",
    "conservative_q_learning",
    "conservative_step",
    "conservative_values",
    "empirical_mdp",
    "kl_bound",
    "kl_divergence",
    "lower_confidence_bounds",
    "pessimistic_value_iteration",
    "tilt",
    "total_variation",
    "trpo_bound",
    "tv_bound",
]
