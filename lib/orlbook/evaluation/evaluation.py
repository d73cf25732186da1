"""Any number of policies, evaluated on one log under one set of options."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook import ope
from orlbook._utils.errors import InputError
from orlbook.evaluation import hidden_causes, verdict as _verdict
from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.choice import Choice, headline_among, notes_on
from orlbook.evaluation.diagnostics import balance_tables, diagnose
from orlbook.evaluation.estimator import Estimator
from orlbook.evaluation.estimators import choose
from orlbook.evaluation.nuisance import LogFits
from orlbook.evaluation.reasons import Reason
from orlbook.evaluation.report import Report
from orlbook.evaluation.sensitivity_result import Sensitivity
from orlbook.evaluation.subgroups import subgroups_of
from orlbook.evaluation.text import Value
from orlbook.fitting import Classifier, Regressor, resolve_device
from orlbook.logs import Log
from orlbook.ope.diagnostics.assumptions import variance_count

_FOR_THE_WHOLE_LOG: dict[str, Any] = {
    "reward_range": None,
    "sensitivity": False,
    "persistent": False,
}


@dataclass(frozen=True)
class _Judged:
    analysis: Analysis
    estimators: list[Estimator]
    table: dict[str, Value]
    choice: Choice
    headline: ope.Estimate | None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`evaluate` describes the options."""

    log: Log
    gamma: float | None = None
    baseline: Any = None
    by: Any = None
    estimators: Sequence[str | Estimator] | None = None
    q: Any = None
    horizon: str = "episode"
    markov: bool = False
    stochastic: bool = False
    reward_range: tuple[float, float] | None = None
    confidence: float = 0.95
    clip: float | None = None
    steps: int | None = None
    behavior_model: Classifier | None = None
    value_model: Regressor | None = None
    seed: int = 0
    device: str | torch.device = "cpu"
    sensitivity: bool | float | Sequence[float] = False
    persistent: bool = False

    def __post_init__(self) -> None:
        if self.sensitivity is not False:
            hidden_causes.checked_odds(self.sensitivity, self.log)
        elif self.persistent:
            raise InputError("persistent is an option of sensitivity: ask for that too")

    def bounds(self, policy: Any) -> Sensitivity:
        """With no report around them, they carry the notes too."""
        found = self._bounds(own := self._judged(policy, self.q))
        return replace(found, warnings=[*found.warnings, *own.analysis.notes])

    def report(self, policy: Any) -> Report:
        own, rival = self._judged(policy, self.q), self._rival
        analysis, bootstrap = own.analysis, self._fits.bootstrap(self.confidence)
        bound, gamma = self._lower_bound(analysis), analysis.gamma
        logged = None if analysis.goes_beyond else ope.Estimate.of_mean(analysis.log.returns(gamma))
        other = rival.headline if rival else logged
        gap = own.headline - other if own.headline and other else None
        difference = Value.of(gap, bootstrap)
        reasons = [*own.choice.reasons, *self._further(own, gap, difference)]
        reasons.sort(key=lambda reason: not reason.fatal)
        verdict = _verdict.verdict_of(reasons)
        notes = notes_on(own.choice, analysis, own.table)
        notes += [note for note in (rival.analysis.notes if rival else ()) if note not in notes]
        return Report(
            verdict=verdict,
            estimator=None if verdict == "unsupported" else own.choice.estimator.name,
            estimates=own.table,
            behavior=Value.of(logged, bootstrap),
            baseline=Value.of(rival.headline, bootstrap) if rival else None,
            difference=difference,
            lower_bound=bound,
            diagnostics=asdict(own.choice.diagnostics),
            findings=reasons,
            reasons=[(reason.problem, reason.next_step) for reason in reasons],
            notes=notes,
            source=analysis.log.source,
            policy=analysis.name,
            compared_with=rival.analysis.name if rival else "the logged policy",
            gamma=gamma,
            horizon=self.horizon,
            confidence=self.confidence,
            deployment=analysis.deployment,
            diverged=analysis.diverged is not None,
            subgroups=self._by_subgroup(policy),
            **balance_tables(analysis),
            sensitivity=None if self.sensitivity is False else self._bounds(own),
            _open_to_sensitivity=analysis.probs_estimated
            and hidden_causes.is_possible(self.log)
            and not analysis.goes_beyond,
            _headline=None if verdict == "unsupported" else own.headline,
            _ess_by_step=_ess_by_step(analysis),
            _descriptions={x.name: x.description for x in own.estimators},
        )

    @cached_property
    def discount(self) -> float:
        if self.gamma is None and (self.log.max_length > 1 or self.horizon == "infinite"):
            raise InputError(
                f"the episodes of {self.log.source} go on for more than one step, so give a "
                "discount: gamma=, or --gamma. With 1, the value is the plain sum of rewards."
            )
        return 1.0 if self.gamma is None else self.gamma

    @cached_property
    def _fits(self) -> LogFits:
        log = self.log.to(resolve_device(self.device))
        return LogFits(log, seed=self.seed, behavior_model=self.behavior_model)

    @cached_property
    def _rival(self) -> _Judged | None:
        try:
            return None if self.baseline is None else self._judged(self.baseline, None)
        except InputError as error:
            raise InputError(f"the baseline: {error}") from error

    def _judged(self, policy: Any, q: Any) -> _Judged:
        analysis = Analysis(
            self._fits,
            policy,
            gamma=self.discount,
            horizon=self.horizon,
            q=q,
            stochastic=self.stochastic,
            clip=self.clip,
            steps=self.steps,
            value_model=self.value_model,
        )
        bootstrap, chosen = self._fits.bootstrap(self.confidence), choose(self.estimators, analysis)
        estimates = {x.name: e for x in chosen if (e := x._estimate(analysis)) is not None}
        table = {x.name: Value.of(estimates.get(x.name), bootstrap) for x in chosen}
        if not estimates:
            raise InputError(f"{', '.join(table)} cannot be computed from {analysis.log.source}.")
        pairs = [(x, estimates[x.name]) for x in chosen if x.name in estimates]
        choice = headline_among(pairs, analysis, diagnose(analysis), table, markov=self.markov)
        headline = None if choice.verdict == "unsupported" else estimates[choice.estimator.name]
        return _Judged(analysis, chosen, table, choice, headline)

    def _bounds(self, own: _Judged) -> Sensitivity:
        rival = self._rival
        return hidden_causes.analyze(
            (own.analysis, own.choice.diagnostics),
            (rival.analysis, rival.choice.diagnostics) if rival else None,
            hidden_causes.checked_odds(self.sensitivity, self.log),
            persistent=self.persistent,
            confidence=self.confidence,
        )

    def _further(self, own: _Judged, gap: ope.Estimate | None, shown: Value) -> Iterator[Reason]:
        """What counts against the baseline, or against a difference that the report will claim."""
        reasons = list(own.choice.reasons)
        for reason in self._rival.choice.reasons if self._rival else ():
            if reason not in own.choice.reasons:
                reasons.append(reason)
                yield replace(reason, of_baseline=True)
        if gap and shown.interval and not reasons and (self._rival or shown.sign):
            count = variance_count(own.analysis.log, gap)
            yield from _verdict.about_the_difference(own.choice.diagnostics, count)

    def _by_subgroup(self, policy: Any) -> pd.DataFrame | None:
        """Each is evaluated from its own episodes alone, and gets its own verdict."""
        if self.by is None:
            return None
        name, parts = subgroups_of(self.log, self.by)
        rows = {}
        for label, episodes in parts.items():
            part = replace(self, log=self.log.select(episodes), by=None, gamma=self.discount)
            rows[label] = {"episodes": len(episodes), "verdict": "unsupported"}
            try:
                report = replace(part, **_FOR_THE_WHOLE_LOG).report(policy)
            except InputError as error:
                rows[label]["reason"] = str(error)
                continue
            rows[label] |= report._row() | {
                "reason": report.reasons[0][0] if report.reasons else ""
            }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(name)
        numbers = ["value", "low", "high", "difference", "difference_low", "difference_high"]
        table = table.reindex(columns=["episodes", "verdict", *numbers, "reason"])
        return table.astype(dict.fromkeys(numbers, float))

    def _lower_bound(self, analysis: Analysis) -> float | None:
        if (limits := self.reward_range) is None:
            return None
        if np.shape(limits) != (2,) or not all(isinstance(x, Real) for x in np.asarray(limits)):
            raise InputError(f"reward_range must be (low, high), got {limits!r}")
        if analysis.probs_estimated or analysis.weights is None or analysis.goes_beyond:
            analysis.notes.append(
                "There is no lower bound: its guarantee needs logged probabilities, a policy with "
                "a probability for each action, and the horizon of the logged episodes."
            )
            return None
        return ope.lower_bound(
            analysis.weights,
            analysis.rng("bound"),
            gamma=analysis.gamma,
            reward_range=limits,
            confidence=self.confidence,
        )


def _ess_by_step(analysis: Analysis) -> list[float]:
    weights = analysis.raw_weights
    return weights.ess_by_step().nan_to_num(0).tolist() if weights else []
