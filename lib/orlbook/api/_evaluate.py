"""What a policy is worth, and whether to believe it."""

from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np
import torch

from orlbook import ope
from orlbook._errors import InputError
from orlbook.api._analysis import Analysis
from orlbook.api._choice import headline_among, notes_on
from orlbook.api._diagnostics import diagnose
from orlbook.api._estimator import Estimator
from orlbook.api._estimators import choose
from orlbook.api._log_fits import LogFits
from orlbook.api._report import Report
from orlbook.api._text import Value
from orlbook.fitting import Classifier, Regressor, resolve_device
from orlbook.logs import LogLike, read_log


def evaluate(
    log: LogLike,
    policy: Any = None,
    *,
    gamma: float,
    estimators: Sequence[str | Estimator] | None = None,
    q: Any = None,
    horizon: str = "episode",
    markov: bool = False,
    stochastic: bool = False,
    reward_range: tuple[float, float] | None = None,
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
            a function from a batch of states to actions or their probabilities; or a `Policy`,
            such as a trained one or `always`. None uses the log's `target_prob`.
        gamma: The discount, from 0 to 1.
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
        confidence: Of every interval, and of the lower bound.
        clip: A cap on the importance weights.
        steps: Gradient steps for neural FQE, the ensemble and the learned ratios.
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
    fits = fits_of(log, seed=seed, device=device, behavior_model=behavior_model)
    return report_on(
        fits,
        policy,
        gamma=gamma,
        estimators=estimators,
        q=q,
        horizon=horizon,
        markov=markov,
        stochastic=stochastic,
        reward_range=reward_range,
        confidence=confidence,
        clip=clip,
        steps=steps,
        value_model=value_model,
    )


def fits_of(
    log: LogLike,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    behavior_model: Classifier | None = None,
) -> LogFits:
    return LogFits(
        read_log(log).to(resolve_device(device)), seed=seed, behavior_model=behavior_model
    )


def report_on(
    fits: LogFits,
    policy: Any,
    *,
    gamma: float,
    estimators: Sequence[str | Estimator] | None = None,
    q: Any = None,
    horizon: str = "episode",
    markov: bool = False,
    stochastic: bool = False,
    reward_range: tuple[float, float] | None = None,
    confidence: float = 0.95,
    clip: float | None = None,
    steps: int | None = None,
    value_model: Regressor | None = None,
) -> Report:
    """`evaluate`, for one of any number of candidates on a log."""
    analysis = Analysis(
        fits,
        policy,
        gamma=gamma,
        horizon=horizon,
        q=q,
        stochastic=stochastic,
        clip=clip,
        steps=steps,
        value_model=value_model,
    )
    bootstrap, chosen = fits.bootstrap(confidence), choose(estimators, analysis)
    bound = _lower_bound(analysis, reward_range, confidence)
    estimates = {x.name: e for x in chosen if (e := x._estimate(analysis)) is not None}
    table = {x.name: _value(estimates.get(x.name), bootstrap) for x in chosen}
    if not estimates:
        raise InputError(f"{', '.join(table)} cannot be computed from {analysis.log.source}.")
    pairs = [(x, estimates[x.name]) for x in chosen if x.name in estimates]
    choice = headline_among(pairs, analysis, diagnose(analysis), table, markov=markov)

    headline = None if choice.verdict == "unsupported" else estimates[choice.estimator.name]
    logged = None if analysis.goes_beyond else ope.Estimate.of_mean(analysis.log.returns(gamma))
    return Report(
        verdict=choice.verdict,
        estimator=choice.estimator.name if headline else None,
        estimates=table,
        behavior=_value(logged, bootstrap),
        difference=_value(headline - logged if headline and logged else None, bootstrap),
        lower_bound=bound,
        diagnostics=asdict(choice.diagnostics),
        findings=choice.reasons,
        reasons=[(reason.problem, reason.next_step) for reason in choice.reasons],
        notes=notes_on(choice, analysis, table),
        source=analysis.log.source,
        gamma=gamma,
        horizon=horizon,
        confidence=confidence,
        deployment=analysis.deployment,
        _headline=headline,
        _ess_by_step=_ess_by_step(analysis),
        _descriptions={x.name: x.description for x in chosen},
    )


def _value(estimate: ope.Estimate | None, bootstrap: ope.Bootstrap) -> Value:
    if estimate is None or not estimate.value.isfinite():
        return Value()
    interval = bootstrap.interval(estimate)
    return Value(float(estimate.value), interval, interval and bootstrap.std_error(estimate))


def _lower_bound(
    analysis: Analysis, reward_range: tuple[float, float] | None, confidence: float
) -> float | None:
    if reward_range is None:
        return None
    if np.shape(reward_range) != (2,) or not all(
        isinstance(x, Real) for x in np.asarray(reward_range)
    ):
        raise InputError(f"reward_range must be (low, high), got {reward_range!r}")
    if analysis.probs_estimated or analysis.weights is None or analysis.goes_beyond:
        analysis.notes.append(
            "There is no lower bound: its guarantee needs logged probabilities, a policy with a "
            "probability for each action, and the horizon of the logged episodes."
        )
        return None
    return ope.lower_bound(
        analysis.weights,
        analysis.rng("bound"),
        gamma=analysis.gamma,
        reward_range=reward_range,
        confidence=confidence,
    )


def _ess_by_step(analysis: Analysis) -> list[float]:
    weights = analysis.raw_weights
    return weights.ess_by_step().nan_to_num(0).tolist() if weights else []
