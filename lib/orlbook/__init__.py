"""Learn and evaluate policies from logged data alone.

    log = orlbook.read_log("visits.csv", columns={"episode": "patient"})
    report = orlbook.evaluate(log, policy, gamma=0.99)

The names below load on first use, so that `import orlbook` and `orlbook list` stay quick.
"""
# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orlbook._utils.errors import InputError

if TYPE_CHECKING:
    from orlbook.evaluation.bounding import sensitivity
    from orlbook.evaluation.estimator import Estimator, Evidence
    from orlbook.evaluation.evaluating import evaluate
    from orlbook.evaluation.planning import Plan, plan_episodes
    from orlbook.evaluation.ranking import rank
    from orlbook.evaluation.reasons import Reason
    from orlbook.evaluation.report import Report
    from orlbook.evaluation.sensitivity_result import Sensitivity
    from orlbook.evaluation.stability import Stability, check_stability
    from orlbook.learners.trained.loading import load_policy
    from orlbook.logs import Log, read_log
    from orlbook.policies.constant import always
    from orlbook.workflows.improvement import Improvement
    from orlbook.workflows.improving import improve
    from orlbook.workflows.training import train

_HOMES = {
    "Estimator": "evaluation.estimator",
    "Evidence": "evaluation.estimator",
    "Improvement": "workflows.improvement",
    "Log": "logs",
    "Plan": "evaluation.planning",
    "Reason": "evaluation.reasons",
    "Report": "evaluation.report",
    "Sensitivity": "evaluation.sensitivity_result",
    "Stability": "evaluation.stability",
    "always": "policies.constant",
    "check_stability": "evaluation.stability",
    "evaluate": "evaluation.evaluating",
    "improve": "workflows.improving",
    "load_policy": "learners.trained.loading",
    "plan_episodes": "evaluation.planning",
    "rank": "evaluation.ranking",
    "read_log": "logs",
    "sensitivity": "evaluation.bounding",
    "train": "workflows.training",
}
__all__ = ["InputError", *_HOMES]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'orlbook' has no attribute {name!r}")
    return getattr(import_module(f"orlbook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
