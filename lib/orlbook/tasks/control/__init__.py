"""Simulated control tasks: running a policy in Gymnasium, and the workbook's own logs and tasks."""

from orlbook.tasks.control.causeway import Causeway
from orlbook.tasks.control.datasets import dataset
from orlbook.tasks.control.logging_policies import logging_policy
from orlbook.tasks.control.pushing import Pushing
from orlbook.tasks.control.rollouts import rollout

__all__ = ["Causeway", "Pushing", "dataset", "logging_policy", "rollout"]
