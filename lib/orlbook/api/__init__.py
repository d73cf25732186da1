"""What spans the parts of the workbook. These names are also at the top of the package."""

from orlbook.api._evaluate import evaluate
from orlbook.api._rank import rank
from orlbook.api._report import Report
from orlbook.api._train import load_policy, train

__all__ = ["Report", "evaluate", "load_policy", "rank", "train"]
