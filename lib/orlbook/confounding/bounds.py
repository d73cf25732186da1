"""Bounds on a value and on a gain at any odds ratio, and the one at which the gain ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook import ope
from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.confounding.shortfalls import (
    Choices,
    FreshShortfalls,
    PersistentShortfalls,
    kinds_by_rank,
)
from orlbook.fitting.choices import LoggedChoices
from orlbook.fitting.networks import in_chunks
from orlbook.logs import Log
from orlbook.ope.outcomes import Outcomes
from orlbook.ope.robust import check_odds
from orlbook.ope.values import Values, target_table
from orlbook.ope.weights import Weights
from orlbook.policies import DiscretePolicy, Policy

USUAL_ODDS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0)
# Beyond the last, the breakdown counts as infinite.
_LADDER = (1.0, 1.5, 2.5, 5.0, 20.0, 1000.0)
_HARMLESS_GROWTH = 2.0
_ENDS = ("lower", "upper", "lower_limit", "upper_limit")
COLUMNS = ["odds", *_ENDS, *(f"difference_{name}" for name in _ENDS)]
_Shortfalls = Callable[[Tensor, int], Tensor]


def checked_odds(odds: Any, log: Log) -> list[float]:
    """A user's odds, if the log can be analyzed at all."""
    try:
        factors = np.atleast_1d(np.asarray(USUAL_ODDS if odds is True else odds, float))
    except (TypeError, ValueError):
        factors = np.zeros(0)
    if factors.ndim > 1 or not len(factors):
        raise InputError(f"odds must be a number, or a list such as [1, 1.5, 2]; got {odds!r:.60}")
    for factor in factors:
        check_odds(factor)
    if not log.discrete_actions:
        raise InputError(
            f"sensitivity is about the odds of an action, and those of {log.source} are "
            "continuous. Group the amounts into a few levels, and read them as labels."
        )
    if log.state is None:
        raise InputError(
            f"sensitivity asks what the behavior policy saw beyond the state, and {log.source} "
            f"has no states. Name their columns: {option('columns', {'state': 'NAME'})}."
        )
    return [float(x) for x in factors]


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """One policy's estimate at an odds ratio of 1, and its distance from there at others.

    Attributes:
        values: The estimate's cross-fitted critic. None if the confounder may last, since whole
            episodes are then reweighted.
        pooled: The critic of the recursion over steps, which may be `values`.
        spread: Regresses a log's rewards on its states and actions, where that is affordable.
        spare: The effective sample size, over the least that an interval needs.
        widened: The odds ratios at which a bound for a lasting confounder had to be taken.
    """

    estimate: ope.Estimate
    weights: Weights
    target: Policy | None
    gamma: float
    values: Values | None
    pooled: Values | None
    spread: Callable[[Log], Outcomes] | None
    spare: float
    widened: set[float] = field(default_factory=set)

    @cached_property
    def shortfalls(self) -> _Shortfalls:
        """Over many steps the adversary's weights multiply, until their noise drowns the bound.

        The bound for a lasting confounder holds for a memoryless one too, and then takes its place.
        """
        whole = PersistentShortfalls(self.weights, gamma=self.gamma)
        if self.values is None:
            return whole
        by_steps = self.shortfalls_of(self.choices)

        def steadier(odds: Tensor, sign: int) -> Tensor:
            (own, growth), safe = by_steps.with_growth(odds, sign), whole(odds, sign)
            noise, safe_noise = (2 * x.std(1) / x.shape[1] ** 0.5 for x in (own, safe))
            kept = (2 * noise <= own.mean(1)) & (own.mean(1) + noise <= safe.mean(1) + safe_noise)
            kept &= growth <= max(_HARMLESS_GROWTH, self.spare)
            self.widened.update(odds[~kept].tolist())
            return torch.where(kept[:, None], own, safe)

        return steadier if self.weights.log.max_length > 1 else by_steps

    def shortfalls_of(self, choices: Choices) -> FreshShortfalls:
        assert self.pooled is not None
        return FreshShortfalls(choices, self.pooled, gamma=self.gamma)

    @cached_property
    def choices(self) -> Choices:
        log, values, data = self.weights.log, self.values, LoggedChoices(self.weights.log)
        target, e, known = self.target, log.behavior_prob, log.action[data.examples]
        assert isinstance(target, DiscretePolicy) and values is not None and e is not None
        rows, state = torch.arange(log.n_steps, device=log.device), log.states()[0]
        if log.is_tabular:
            wanted, point = target_table(log, target)[:, known].double(), state
            kind = torch.arange(len(wanted), device=log.device)
        else:
            wanted, point = in_chunks(lambda x: target.probs(x)[:, known], state, dim=0), rows
            wanted, scores = wanted.double(), [values.v]
            if self.spread:
                spread = self.spread(replace(log, reward=values.residuals(self.gamma).abs()))
                scores.append((wanted * spread.q).sum(-1))
            used = wanted[rows, data.action] > 0
            kind = kinds_by_rank(log.t, used, max(int(wanted.any(0).sum()), 1), *scores)
        center = values.q.double()
        return Choices(wanted, kind, point, data.action, e.double(), center, log.is_tabular)


class Bounds:
    """A policy beside its baseline, or else beside the logged returns, which are unconfounded."""

    def __init__(self, own: Side, baseline: Side | None, bootstrap: ope.Bootstrap) -> None:
        self._own, self._baseline, self._bootstrap = own, baseline, bootstrap
        logged = own.weights.log.returns(own.gamma)
        self._gap = own.estimate - (baseline.estimate if baseline else ope.Estimate.of_mean(logged))

    def table(self, odds: list[float]) -> pd.DataFrame:
        columns: dict[str, list[float]] = {"odds": odds}
        factors = self._gap.per_episode.new_tensor(odds, dtype=torch.float64)
        for side, sign in ("lower", 1), ("upper", -1):
            own = self._own.shortfalls(factors, sign)
            gap = self._gap_shortfalls(factors, sign) if self._baseline else own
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
        own, baseline = self._contrast
        return own(odds, sign) + baseline(odds, -sign) if baseline else own(odds, sign)

    @cached_property
    def _contrast(self) -> tuple[_Shortfalls, _Shortfalls | None]:
        """With one step, what both policies do alike cancels, however confounded it is."""
        own, baseline = self._own, self._baseline
        if not (baseline and own.values and baseline.values and own.weights.log.max_length == 1):
            return own.shortfalls, baseline.shortfalls if baseline else None
        ours, theirs = own.choices, baseline.choices
        more = ours.wanted[ours.point] - theirs.wanted[theirs.point]

        def part(side: Side, wanted: Tensor) -> _Shortfalls:
            x, rows = side.choices, torch.arange(len(wanted), device=wanted.device)
            return side.shortfalls_of(replace(x, wanted=wanted, kind=x.kind[x.point], point=rows))

        return part(own, more.clamp(min=0)), part(baseline, (-more).clamp(min=0))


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
