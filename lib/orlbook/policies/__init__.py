"""The one policy interface, shared by evaluation and learning."""

from orlbook.policies._align import align
from orlbook.policies._policy import (
    ContinuousPolicy,
    DiscretePolicy,
    GaussianPolicy,
    Policy,
    TabularPolicy,
)
from orlbook.policies._tables import read_policy

__all__ = [
    "ContinuousPolicy",
    "DiscretePolicy",
    "GaussianPolicy",
    "Policy",
    "TabularPolicy",
    "align",
    "read_policy",
]
