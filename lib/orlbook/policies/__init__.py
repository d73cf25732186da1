"""The one policy interface, shared by evaluation and learning."""

from orlbook.policies.alignment import align
from orlbook.policies.constant import always
from orlbook.policies.continuous import ContinuousPolicy, GaussianPolicy
from orlbook.policies.interface import DiscretePolicy, Policy
from orlbook.policies.tables import TabularPolicy, read_policy

__all__ = [
    "ContinuousPolicy",
    "DiscretePolicy",
    "GaussianPolicy",
    "Policy",
    "TabularPolicy",
    "align",
    "always",
    "read_policy",
]
