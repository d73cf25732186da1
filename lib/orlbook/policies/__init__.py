"""The one policy interface, shared by evaluation and learning."""

from orlbook.policies.alignment import align
from orlbook.policies.constant import always
from orlbook.policies.episode import Episode
from orlbook.policies.policy import (
    ContinuousPolicy,
    DiscretePolicy,
    GaussianPolicy,
    Policy,
    TabularPolicy,
)
from orlbook.policies.tables import read_policy

__all__ = [
    "ContinuousPolicy",
    "DiscretePolicy",
    "Episode",
    "GaussianPolicy",
    "Policy",
    "TabularPolicy",
    "align",
    "always",
    "read_policy",
]
