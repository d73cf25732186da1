"""What a policy is worth, and whether to believe it."""

from collections.abc import Sequence
from typing import Any

import torch

from orlbook.evaluation.estimator import Estimator
from orlbook.evaluation.evaluation import Evaluation
from orlbook.evaluation.report import Report
from orlbook.fitting import Classifier, Regressor
from orlbook.logs import read_log
from orlbook.logs.io.read import LogLike


def evaluate(
    log: LogLike,
    policy: Any = None,
    *,
    gamma: float | None = None,
    baseline: Any = None,
    by: Any = None,
    estimators: Sequence[str | Estimator] | None = None,
    q: Any = None,
    horizon: str = "episode",
    markov: bool = False,
    stochastic: bool = False,
    reward_range: tuple[float, float] | None = None,
    sensitivity: bool | Sequence[float] = False,
    persistent: bool = False,
    confidence: float = 0.95,
    clip: float | None = None,
    steps: int | None = None,
    behavior_model: Classifier | None = None,
    value_model: Regressor | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Report:
    """Estimate the expected discounted return of `policy` from a log, with a verdict.

    Args:
        log: A `Log`, or anything that `read_log` reads under the usual column names.
        policy: An [S, A] array; a table with the columns `state`, `action` and `prob`, or its path;
            a function from a batch of states to actions or their probabilities; a fitted
            scikit-learn classifier; or a `Policy`, such as a trained one or `always`. None uses the
            log's `target_prob`.
        gamma: The discount, from 0 to 1. It may be left out if every episode has one step.
        baseline: Another policy, in any of those forms. `difference` is then the paired gap to it,
            and the verdict covers both.
        by: For results by subgroup: a column of the state, as it is at an episode's start; or a
            value for each episode, such as a Series indexed by their names.
        estimators: By default `is`, `wis`, `pdis`, `pdwis`, `dm`, `dr` and `wdr`. Also `magic`,
            `mrdr`, `forward`, `forward_sampled`, `cop_td`, `dualdice`, `gendice` and, for vector
            states, `ensemble`; or an `Estimator` of your own.
        q: A fixed [S, A] or [H, S, A] table for `dm`, `dr` and `wdr`, not fitted on this log.
            Without it Q-hat is cross-fitted.
        horizon: `episode` values an episode as the log delimits it. `infinite` goes on past time
            limits.
        markov: Your word that the state holds all that matters for the future, and all that the
            logging policy looked at. Only then can a fitted model, or estimated probabilities, be
            called reliable.
        stochastic: Value a trained policy's sampled actions, rather than those of `act`.
        reward_range: The least and greatest possible reward of one step. Adds a lower bound that
            holds at any sample size.
        sensitivity: True, or a list of odds. Adds what `orlbook.sensitivity` finds to the report.
        persistent: As for `orlbook.sensitivity`.
        confidence: Of every interval, and of the lower bound.
        clip: A cap on the importance weights.
        steps: Gradient steps for neural FQE, the ensemble and the learned ratios. Giving it
            asks for a neural critic where a small table would get a simpler one.
        behavior_model: A scikit-learn-style classifier for the logging policy, if the log has no
            probabilities.
        value_model: A scikit-learn-style regressor for Q.
        seed: For folds, resamples and networks.
        device: `cpu`, `cuda` or `auto`.

    Returns:
        The value with its interval, the verdict with its reasons, and every estimator's result.

    Raises:
        InputError: If the log cannot be read, the policy does not fit it, or an option is out of
            range. A log that cannot support a value is no error: the verdict says so.
    """
    evaluation = Evaluation(
        read_log(log),
        gamma=gamma,
        baseline=baseline,
        by=by,
        estimators=estimators,
        q=q,
        horizon=horizon,
        markov=markov,
        stochastic=stochastic,
        reward_range=reward_range,
        sensitivity=sensitivity,
        persistent=persistent,
        confidence=confidence,
        clip=clip,
        steps=steps,
        behavior_model=behavior_model,
        value_model=value_model,
        seed=seed,
        device=device,
    )
    return evaluation.report(policy)
