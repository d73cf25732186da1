"""Simulated control tasks: running a policy in Gymnasium, and the workbook's own logs."""

from orlbook.tasks.control._datasets import dataset
from orlbook.tasks.control._logging_policies import logging_policy
from orlbook.tasks.control._rollouts import rollout

__all__ = ["dataset", "logging_policy", "rollout"]
