"""The former home of these names, until their importers have moved."""

from orlbook.logs.labels import positions
from orlbook.policies.alignment import as_policy
from orlbook.policies.continuous import ContinuousPolicy, GaussianPolicy, gaussian_log_density
from orlbook.policies.interface import DiscretePolicy, Policy
from orlbook.policies.tables import TabularPolicy

__all__ = [
    "ContinuousPolicy",
    "DiscretePolicy",
    "GaussianPolicy",
    "Policy",
    "TabularPolicy",
    "as_policy",
    "gaussian_log_density",
    "positions",
]
