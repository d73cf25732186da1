"""The one policy interface, shared by evaluation and learning."""

from orlbook.policies._align import align
from orlbook.policies._functions import observations_of as observations_of
from orlbook.policies._policy import (
    ContinuousPolicy,
    DiscretePolicy,
    GaussianPolicy,
    Policy,
    TabularPolicy,
    as_policy as as_policy,
    gaussian_log_density as gaussian_log_density,
    positions as positions,
)
from orlbook.policies._tables import read_array as read_array, read_policy

__all__ = [
    "ContinuousPolicy",
    "DiscretePolicy",
    "GaussianPolicy",
    "Policy",
    "TabularPolicy",
    "align",
    "read_policy",
]
