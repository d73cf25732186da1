"""What spans the parts of the workbook. These names are also at the top of the package."""

from orlbook.api._evaluate import evaluate
from orlbook.api._plan import Plan, plan_episodes
from orlbook.api._rank import rank, ranking as ranking
from orlbook.api._report import Report
from orlbook.api._stability import Stability, check_stability
from orlbook.api._train import check_name as check_name, load_policy, train

__all__ = [
    "Plan",
    "Report",
    "Stability",
    "check_stability",
    "evaluate",
    "load_policy",
    "plan_episodes",
    "rank",
    "train",
]
