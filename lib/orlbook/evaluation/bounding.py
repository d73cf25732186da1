"""What a policy is worth if the logger saw something that the log does not hold."""

from collections.abc import Sequence
from typing import Any

import torch

from orlbook.evaluation.evaluation import Evaluation
from orlbook.evaluation.hidden_causes import USUAL_ODDS
from orlbook.evaluation.sensitivity_result import Sensitivity
from orlbook.fitting import Classifier, Regressor
from orlbook.logs import read_log
from orlbook.logs.io.read import LogLike


def sensitivity(
    log: LogLike,
    policy: Any = None,
    *,
    gamma: float | None = None,
    odds: float | Sequence[float] = USUAL_ODDS,
    baseline: Any = None,
    persistent: bool = False,
    stochastic: bool = False,
    confidence: float = 0.95,
    steps: int | None = None,
    behavior_model: Classifier | None = None,
    value_model: Regressor | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Sensitivity:
    """Bound a policy's value, and its gain, under hidden confounding of a given strength.

    The model is Tan's (2006): among rows with the same state, a hidden cause moves the odds of an
    action by at most a factor, up or down. At a factor of 1 both bounds are `evaluate`'s `dr`.

    Args:
        log: As for `evaluate`, with states and discrete actions.
        policy: As for `evaluate`.
        gamma: The discount. It may be left out if every episode has one step.
        odds: The factors to report, each at least 1. The breakdown does not depend on them.
        baseline: The policy to compare with. By default the logged one.
        persistent: Allow the cause to last through an episode, as a patient's frailty does. By
            default it is drawn afresh at each step, which gives far narrower bounds that a lasting
            cause can break. With one step to an episode it makes no difference.
        stochastic: As for `evaluate`.
        confidence: Each limit is one end of a two-sided interval at this level.
        steps: As for `evaluate`.
        behavior_model: As for `evaluate`.
        value_model: As for `evaluate`.
        seed: As for `evaluate`.
        device: `cpu`, `cuda` or `auto`.

    Returns:
        The bounds with their confidence limits, and the odds at which the gain breaks down.

    Raises:
        InputError: If some odds are below 1, actions are continuous, the log has no states, or
            `evaluate` would refuse.
    """
    evaluation = Evaluation(
        read_log(log),
        gamma=gamma,
        baseline=baseline,
        estimators=["pdwis"] if policy is None else ["dr"],
        sensitivity=USUAL_ODDS if odds is None or isinstance(odds, bool) else odds,
        persistent=persistent,
        stochastic=stochastic,
        confidence=confidence,
        steps=steps,
        behavior_model=behavior_model,
        value_model=value_model,
        seed=seed,
        device=device,
    )
    return evaluation.bounds(policy)
