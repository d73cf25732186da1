"""Bounds on a value and on a gain at any odds of hidden confounding, and where the gain ends."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise

import pandas as pd
import torch
from torch import Tensor

from orlbook import ope
from orlbook.confounding.shortfalls import (
    Choices,
    FreshShortfalls,
    PersistentShortfalls,
    kinds_by_rank,
)
from orlbook.evaluation.analysis import Analysis
from orlbook.evaluation.nuisance import is_small
from orlbook.evaluation.verdict import MIN_ESS
from orlbook.fitting.choices import LoggedChoices
from orlbook.fitting.networks import in_chunks
from orlbook.ope.outcomes import Outcomes
from orlbook.ope.values import target_table
from orlbook.policies import DiscretePolicy

# Beyond the last, the breakdown counts as infinite.
_LADDER = (1.0, 1.5, 2.5, 5.0, 20.0, 1000.0)
_HARMLESS_GROWTH = 2.0
_ENDS = ("lower", "upper", "lower_limit", "upper_limit")
COLUMNS = ["odds", *_ENDS, *(f"difference_{name}" for name in _ENDS)]
_Shortfalls = Callable[[Tensor, int], Tensor]


class Side:
    """One policy's estimate at odds of 1, and its distance from there at others."""

    def __init__(
        self, analysis: Analysis, estimate: ope.Estimate, effective_size: float, *, persistent: bool
    ) -> None:
        self.analysis, self.estimate, self.effective_size = analysis, estimate, effective_size
        self.by_steps = analysis.values is not None and not persistent
        self.widened: set[float] = set()

    @cached_property
    def shortfalls(self) -> _Shortfalls:
        """Over many steps the adversary's weights multiply, until their noise drowns the bound.

        The bound for a lasting cause holds for a passing one too, and is then taken in its place.
        """
        assert self.analysis.weights is not None
        whole = PersistentShortfalls(self.analysis.weights, gamma=self.analysis.gamma)
        if not self.by_steps:
            return whole
        by_steps = self.shortfalls_of(self.choices)

        def steadier(odds: Tensor, sign: int) -> Tensor:
            (own, growth), safe = by_steps.with_growth(odds, sign), whole(odds, sign)
            noise, safe_noise = (2 * x.std(1) / x.shape[1] ** 0.5 for x in (own, safe))
            kept = (2 * noise <= own.mean(1)) & (own.mean(1) + noise <= safe.mean(1) + safe_noise)
            kept &= growth <= max(_HARMLESS_GROWTH, self.effective_size / MIN_ESS)
            self.widened.update(odds[~kept].tolist())
            return torch.where(kept[:, None], own, safe)

        return steadier if self.analysis.log.max_length > 1 else by_steps

    def shortfalls_of(self, choices: Choices) -> FreshShortfalls:
        return FreshShortfalls(choices, self._critic, gamma=self.analysis.gamma)

    @cached_property
    def choices(self) -> Choices:
        a, log, data = self.analysis, self.analysis.log, LoggedChoices(self.analysis.log)
        target, e, known = a.target, a.log_with_probs.behavior_prob, log.action[data.examples]
        assert isinstance(target, DiscretePolicy) and a.values is not None and e is not None
        rows, state = torch.arange(log.n_steps, device=log.device), log.states()[0]
        if log.is_tabular:
            wanted, point = target_table(log, target)[:, known].double(), state
            kind = torch.arange(len(wanted), device=log.device)
        else:
            wanted, point = in_chunks(lambda x: target.probs(x)[:, known], state, dim=0), rows
            wanted, scores = wanted.double(), [a.values.v]
            if is_small(log):
                errors = replace(log, reward=a.values.residuals(a.gamma).abs())
                spread = Outcomes(errors, a.rng("spread"), gamma=0, model=a.value_model)
                scores.append((wanted * spread.q).sum(-1))
            used = wanted[rows, data.action] > 0
            kind = kinds_by_rank(log.t, used, max(int(wanted.any(0).sum()), 1), *scores)
        center = a.values.q.double()
        return Choices(wanted, kind, point, data.action, e.double(), center, log.is_tabular)

    @cached_property
    def _critic(self) -> ope.Values:
        """Counts from all the folds, since values that differ by fold would look like chance."""
        a, log = self.analysis, self.analysis.log
        assert a.values is not None
        if log.max_length == 1 or a.critic != "counts" or a.q is not None:
            return a.values
        assert a.model is not None and a.target is not None
        q = a.model.q
        if q.ndim == 3:
            q = torch.nn.functional.pad(q, (0, 0, 0, 0, 0, log.max_length - len(q)))
        return ope.table_values(log, a.target, q)


class Confounding:
    """A policy beside its baseline, or else beside the logged returns, which no cause can bias."""

    def __init__(self, own: Side, rival: Side | None, bootstrap: ope.Bootstrap) -> None:
        self._own, self._rival, self._bootstrap = own, rival, bootstrap
        logged = own.analysis.log.returns(own.analysis.gamma)
        self._gap = own.estimate - (rival.estimate if rival else ope.Estimate.of_mean(logged))

    def table(self, odds: list[float]) -> pd.DataFrame:
        columns: dict[str, list[float]] = {"odds": odds}
        factors = self._gap.per_episode.new_tensor(odds, dtype=torch.float64)
        for side, sign in ("lower", 1), ("upper", -1):
            own = self._own.shortfalls(factors, sign)
            gap = self._gap_shortfalls(factors, sign) if self._rival else own
            for stem, start, lost in ("", self._own.estimate, own), ("difference_", self._gap, gap):
                bounds = [start - ope.Estimate.of_mean(sign * x) for x in lost]
                columns[stem + side] = [float(x.value) for x in bounds]
                columns[f"{stem}{side}_limit"] = [self._limit(x, sign) for x in bounds]
        return pd.DataFrame(columns)

    def breakdowns(self) -> tuple[float, float]:
        """The odds at which the gain's lower confidence limit reaches zero, and its lower bound."""

        @cache
        def bound(odds: float) -> ope.Estimate:
            factors = self._gap.per_episode.new_tensor([odds], dtype=torch.float64)
            lost = self._gap_shortfalls(factors, 1)[0] if odds > 1 else 0 * self._gap.per_episode
            return self._gap - ope.Estimate.of_mean(lost)

        limit = _first_zero(lambda x: self._limit(bound(x), 1))
        return limit, _first_zero(lambda x: float(bound(x).value))

    def _limit(self, bound: ope.Estimate, sign: int) -> float:
        return (self._bootstrap.interval(bound) or (math.nan, math.nan))[sign < 0]

    def _gap_shortfalls(self, odds: Tensor, sign: int) -> Tensor:
        own, rival = self._contrast
        return own(odds, sign) + rival(odds, -sign) if rival else own(odds, sign)

    @cached_property
    def _contrast(self) -> tuple[_Shortfalls, _Shortfalls | None]:
        """With one step, what both policies do alike cancels, however confounded it is."""
        own, rival = self._own, self._rival
        if not (rival and own.by_steps and rival.by_steps and own.analysis.log.max_length == 1):
            return own.shortfalls, rival.shortfalls if rival else None
        ours, theirs = own.choices, rival.choices
        more = ours.wanted[ours.point] - theirs.wanted[theirs.point]

        def part(side: Side, wanted: Tensor) -> _Shortfalls:
            x, rows = side.choices, torch.arange(len(wanted), device=wanted.device)
            return side.shortfalls_of(replace(x, wanted=wanted, kind=x.kind[x.point], point=rows))

        return part(own, more.clamp(min=0)), part(rival, (-more).clamp(min=0))


def _first_zero(f: Callable[[float], float]) -> float:
    """Of a function that falls as the odds grow. Where it is undefined, it shows no gain."""
    from scipy.optimize import brentq

    if not (start := f(1.0)) > 0:
        return 1.0

    def defined(excess: float) -> float:
        return -start if not math.isfinite(value := f(1 + excess)) else value

    for low, high in pairwise(_LADDER):
        if defined(high - 1) <= 0:
            return 1 + float(brentq(defined, low - 1, high - 1, xtol=1e-6, rtol=2e-3))
    return math.inf
