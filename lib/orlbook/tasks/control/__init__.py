"""Simulated control tasks: running a policy in Gymnasium, and the workbook's own logs and tasks."""

from orlbook.tasks.control._causeway import Causeway
from orlbook.tasks.control._datasets import dataset
from orlbook.tasks.control._logging_policies import logging_policy
from orlbook.tasks.control._pushing import Pushing
from orlbook.tasks.control._rollouts import Simulator as Simulator, Stream as Stream, rollout

__all__ = ["Causeway", "Pushing", "dataset", "logging_policy", "rollout"]
