"""Checks of what the estimators assume: light tails, support, and a Markov state."""

import math

import torch
from torch import Tensor

from orlbook._utils.segments import ratio, sum_by
from orlbook.logs import Log
from orlbook.ope.estimate import Estimate
from orlbook.ope.horizon import transitions_for
from orlbook.ope.weights import Weights

_CHECKED_ROWS = 200_000
# An action that is absent from this many visits to a state has a probability under about 6%.
_VISITS_TO_RULE_OUT = 50


def tail_index(weights: Weights) -> float:
    """Hill's (1975) estimate of k, where P(W > w) falls like w^(-1/k) among the largest weights.

    Beyond 0.5 the weights behave as if their variance were infinite, and beyond 1, their mean.
    """
    positive = weights.log_final[weights.log_final.isfinite()]
    size = int(min(len(positive) / 5, 3 * len(positive) ** 0.5))
    if size < 5:
        return math.nan
    top = positive.topk(size + 1).values
    return float((top[:-1] - top[-1]).mean())


def paid_step(weights: Weights, gamma: float) -> int:
    """The step by which 95% of the discounted reward, in absolute value, has been paid.

    Weights after it hardly matter. It is the later of the steps for the log and for the target.
    """
    log, step = weights.log, 0
    size = log.discounted(log.reward.abs(), gamma)
    share = weights.log_totals.index_select(0, log.t).neg_().add_(weights.log_w).exp_()
    for paid in size, share.nan_to_num_(0).mul_(size):
        total = sum_by(paid, log.t, log.max_length).cumsum(0)
        step = max(step, int((total < 0.95 * total[-1]).sum()))
    return step


def variance_count(log: Log, estimate: Estimate) -> float:
    """How many episodes, or groups, the estimate's variance rests on: (sum x^2)^2 / sum x^4.

    For rare rewards this is about the number of rewarded episodes; for normal ones, a third of all.
    """
    x = estimate.per_episode - estimate.per_episode.mean()
    if log.group is not None:
        distinct, unit = log.group.unique(return_inverse=True)
        x = sum_by(x, unit, len(distinct))
    if x.abs().max() <= 1e-9 * log.reward.abs().max():
        return float(len(x))  # only rounding is left
    squares = (x / x.abs().max()).square()
    return float(squares.sum() ** 2 / squares.square().sum())


def ruled_out(log: Log, counts: Tensor, target: Tensor) -> Tensor:
    """[S, A], the pairs that the logging policy evidently never takes.

    These are actions logged nowhere, and actions absent from a state where the logged
    probabilities leave no room for them or, without probabilities, from an often visited state.
    A sliver of room may be rounding, so it counts only if it is near what `target` [S, A] needs.
    """
    if log.behavior_prob is None:
        complete = counts.sum(-1) >= _VISITS_TO_RULE_OUT
    else:
        pair = torch.add(log.action, log.states()[0], alpha=counts.shape[1])
        least = log.behavior_prob.new_zeros(counts.numel())
        least.scatter_reduce_(0, pair, log.behavior_prob, "amin", include_self=False)
        room, needed = 1 - least.view(counts.shape).sum(-1), (target * (counts == 0)).sum(-1)
        complete = (room < 0.005) & (needed > 10 * room)
    return (counts == 0) & (complete[:, None] | (counts.sum(0) == 0))


def history_effect(log: Log, v: Tensor, n_actions: int, *, gamma: float, horizon: str) -> float:
    """Evidence against a Markov state, as the largest of several z-scores.

    Given the state and the action, neither the reward nor the value `v` [S] of the next state
    should depend on the step, or on the previous action, reward or state. Passing proves nothing.
    """
    log = log.select(log.offsets[:-1] < _CHECKED_ROWS)
    ends, (state, next_state) = transitions_for(log, gamma=gamma, horizon=horizon), log.states()
    pair = (state * n_actions + log.action).unique(return_inverse=True)[1]
    commonest = log.action.bincount().argsort(descending=True, stable=True)[:5]
    pasts = [log.reward, v[state], *((log.action == a).to(v) for a in commonest)]
    clues = torch.stack([log.t.to(v), *(x.roll(1).index_fill(0, log.first, 0) for x in pasts)], 1)

    def largest_score(outcome: Tensor, rows: Tensor) -> float:
        both, cell = torch.column_stack([outcome, clues])[rows], pair[rows]
        size = int(pair.max()) + 1
        means = ratio(sum_by(both, cell, size), torch.bincount(cell, minlength=size)[:, None])
        centered = both - means[cell]
        centered *= centered.abs() > 1e-9 * both.abs()
        products = centered[:, :1] * centered[:, 1:]
        # With rare outcomes the products' own spread can be tiny by luck; the pooled one cannot.
        norms = centered.norm(dim=0)
        spread = torch.maximum(
            products.norm(dim=0), norms[0] * norms[1:] / max(len(cell), 1) ** 0.5
        )
        return float(ratio(products.sum(0), spread).abs().max())

    return max(
        largest_score(log.reward, torch.ones_like(ends.usable)),
        largest_score(v[next_state] * ~ends.stops, ends.usable),
    )


def broken_links(log: Log) -> float:
    """The share of rows, last ones aside, whose `next_state` is not the following row's state."""
    if log.state is None or log.n_steps == log.n_episodes:
        return 0.0
    state, next_state = log.states()
    if log.discrete_states:
        differs = next_state[:-1] != state[1:]
    else:
        differs = ~torch.isclose(
            next_state[:-1], state[1:], rtol=1e-3, atol=1e-3, equal_nan=True
        ).all(-1)
    return int(differs.index_fill_(0, log.last[:-1], False).sum()) / (log.n_steps - log.n_episodes)
