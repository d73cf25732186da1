"""Fitted Q evaluation (Le, Voloshin and Yue, 2019).

    y = r + gamma (1 - terminated) sum_a' pi_e(a'|s') Q_{k-1}(s', a')
    Q_k = argmin_f mean (f(s, a) - y)^2

The targets are frozen during each fit. They use no max, no logged next action and no weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError, check_gamma, check_positive
from orlbook._segments import ratio, sum_by
from orlbook.fitting import Folds, Objective, Trainer, frozen_copy, in_chunks, least_squares
from orlbook.logs import Log
from orlbook.ope._endings import find_endings
from orlbook.ope._estimate import Estimate
from orlbook.ope._functions import RowFunction, Rows
from orlbook.ope._values import Values, target_table, value_beyond
from orlbook.policies import Policy, as_policy


def tabular_fqe(log: Log, target: Policy | Tensor, *, gamma: float, n_iterations: int) -> Tensor:
    """[K, S, A], the iterates Q_1, ..., Q_K from Q_0 = 0. Q_k is the value of k more steps.

    With one parameter per pair, each regression is a mean. A pair that the log lacks keeps the
    value zero. `fit_model` reaches the same values faster, and has a better guess for such pairs.
    """
    probs = target_table(log, target)
    state, action, reward, next_state, discount = _transitions(log, gamma, n_iterations)
    pair = state * probs.shape[1] + action
    counts = torch.bincount(pair, minlength=probs.numel())
    iterates = [torch.zeros_like(probs)]
    for _ in range(n_iterations):
        y = reward + discount * (probs * iterates[-1]).sum(-1)[next_state]
        iterates.append(ratio(sum_by(y, pair, probs.numel()), counts).view_as(probs))
    return torch.stack(iterates[1:])


def linear_fqe(
    log: Log,
    target: Policy | Tensor,
    features: Tensor,
    *,
    gamma: float,
    n_iterations: int,
    ridge: float = 0.0,
) -> Tensor:
    """[K, S, A], the iterates of FQE with Q = phi^T theta, for [S, A, d] `features`.

    The iteration can diverge even when the true Q is linear in the features: look at the iterates.
    """
    probs = target_table(log, target)
    if features.shape[:-1] != probs.shape:
        raise InputError(f"features must be [S, A, d], got {list(features.shape)}")
    state, action, reward, next_state, discount = _transitions(log, gamma, n_iterations)
    next_features = discount[:, None] * (probs[..., None] * features).sum(1)[next_state]
    # y is linear in theta, so one regression of its parts serves every iteration.
    parts = torch.column_stack([reward, next_features])
    fitted = least_squares(features[state, action], parts, ridge=ridge)
    thetas = [fitted[:, 0]]
    for _ in range(n_iterations - 1):
        thetas.append(fitted[:, 0] + fitted[:, 1:] @ thetas[-1])
    return torch.einsum("sad,kd->ksa", features, torch.stack(thetas))


def _transitions(log: Log, gamma: float, n_iterations: int) -> tuple[Tensor, ...]:
    check_gamma(gamma)
    check_positive(n_iterations=n_iterations)
    (state, next_state), usable = log.states(), log.has_next | log.terminated | (gamma == 0)
    discount = gamma * (~log.terminated).to(log.reward)
    return tuple(x[usable] for x in (state, log.action, log.reward, next_state, discount))


@dataclass(frozen=True, eq=False)
class FQEResult:
    """Neural FQE, with one network for each fold of the log.

    Attributes:
        estimate: The networks' mean value at the start states. Its error includes their
            disagreement (a jackknife over folds), but not a bias that they share.
        values: Each row scored by the network that never saw it, for doubly robust estimators.
        history: [iterations, folds], the value at the start states as training went on.
        converged: The value stayed within what the logged rewards could add up to, and over the
            second half of the iterations it moved by less than a quarter of the spread of returns.
    """

    estimate: Estimate
    values: Values
    history: Tensor
    converged: bool


def neural_fqe(
    log: Log,
    target: Policy | Tensor,
    rng: np.random.Generator,
    *,
    gamma: float,
    horizon: str = "episode",
    steps: int | None = None,
    hidden_sizes: Sequence[int] = (64, 64),
    batch_size: int = 256,
    learning_rate: float = 3e-3,
    n_folds: int = 5,
) -> FQEResult:
    """FQE with networks and a squared loss, for any kind of state and action.

    Under a time limit the networks also see the time, so nothing is bootstrapped past it. They
    start from a fit to the logged returns rather than from zero, which leaves less to propagate.

    Args:
        steps: Gradient steps; by default from 1,200 to 12,000, more for longer horizons.
    """
    critic = _Critic(log, as_policy(target), rng, gamma, horizon, hidden_sizes, n_folds)
    n_iterations = int(np.clip(2 * critic.reach, 20, 400))
    steps = max(1200, 30 * n_iterations) if steps is None else steps
    check_positive(steps=steps, batch_size=batch_size)
    sample = critic.folds.sampler(batch_size, rng, critic.usable)
    parameters = list(critic.network.parameters())
    Trainer([Objective("return", critic.return_loss, parameters, learning_rate)], sample).run(
        steps // 6
    )
    objective = Objective("FQE", critic.bellman_loss, parameters, learning_rate)
    trainer, history = Trainer([objective], sample, decay_steps=steps), []
    for block in np.array_split(np.arange(steps), min(n_iterations, steps)):
        critic.frozen.load_state_dict(critic.network.state_dict())
        trainer.run(len(block))
        history.append(in_chunks(critic.v, log.first[:: 1 + log.n_episodes // 256]).mean(-1))
    return critic.result(torch.stack(history).to(log.reward))


class _Critic:
    """Q = center + scale * network(s, a, time), with both constants from the logged returns."""

    def __init__(
        self,
        log: Log,
        target: Policy,
        rng: np.random.Generator,
        gamma: float,
        horizon: str,
        hidden_sizes: Sequence[int],
        n_folds: int,
    ) -> None:
        self.log, self.gamma, self.infinite = log, gamma, horizon == "infinite"
        endings = find_endings(log, gamma=gamma, horizon=horizon)
        self.timed = endings.survival is not None
        self.data, self.folds = Rows(log, target, rng), Folds(log, n_folds, rng)
        self.usable = endings.known if self.infinite else None
        ends = endings.stops if self.infinite else endings.stops.index_fill(0, log.last, True)
        self.discount, self.reward = gamma * (~ends).float(), log.reward.float()
        fading = 3 / (1 - gamma) if gamma < 1 else math.inf
        self.reach = fading if self.infinite else min(fading, log.max_length)

        self.returns = _returns_to_go(log, gamma).float()
        self.center = float(self.returns.mean())
        self.scale = float(self.returns.std(correction=0)) or abs(self.center) or 1.0
        self.network = RowFunction(
            self.data,
            rng,
            members=self.folds.count,
            hidden_sizes=hidden_sizes,
            n_extra=3 * self.timed,
        )
        self.frozen = frozen_copy(self.network)

    def q(self, rows: Tensor) -> Tensor:
        outputs = self.network.logged(self.data, rows, *self._time(rows, 0))
        return self.center + self.scale * outputs

    def v(self, rows: Tensor, side: int = 0, network: RowFunction | None = None) -> Tensor:
        outputs = (network or self.network).expected(self.data, rows, side, *self._time(rows, side))
        return self.center + self.scale * outputs

    def return_loss(self, rows: Tensor) -> Tensor:
        return ((self.q(rows) - self.returns[rows]) / self.scale).square().mean(-1)

    def bellman_loss(self, rows: Tensor) -> Tensor:
        y = self.reward[rows] + self.discount[rows] * self.v(rows, 1, self.frozen)
        return ((self.q(rows) - y) / self.scale).square().mean(-1)

    def result(self, history: Tensor) -> FQEResult:
        log, folds = self.log, self.folds
        rows = torch.arange(log.n_steps, device=log.device)
        q, v = (folds.held_out(function, rows).to(log.reward) for function in (self.q, self.v))
        beyond = None
        if self.infinite:
            beyond = value_beyond(log, folds.held_out(lambda x: self.v(x, 1), log.last).to(q))
        starts = in_chunks(self.v, log.first).to(q)
        jackknife = float(starts.mean(-1).std(correction=0)) * math.sqrt(folds.count - 1)
        estimate = Estimate(starts.mean(), starts.mean(0), fit_error=jackknife, n_fits=folds.count)

        slack = 0.25 * max(float(log.returns(self.gamma).std()), 0.2 * self.scale)
        drift = (history[-1] - history[len(history) // 2]).mean().abs()
        most_steps = 1 / (1 - self.gamma) if self.gamma < 1 else math.inf
        most_steps = most_steps if self.infinite else min(most_steps, log.max_length)
        low, high = log.reward.min().clamp(max=0), log.reward.max().clamp(min=0)
        attainable = low * most_steps - slack <= estimate.value <= high * most_steps + slack
        converged = bool(drift <= slack and attainable)
        return FQEResult(estimate, Values(log, q, v, beyond=beyond), history, converged)

    def _time(self, rows: Tensor, side: int) -> list[Tensor]:
        """Three views of the steps that remain: fine near the limit, even, and as discounted."""
        if not self.timed:
            return []
        left = (self.log.max_length - self.log.t[rows] - side).float()
        views = 1 / (1 + left), left / self.log.max_length, self.gamma**left
        return [4 * torch.stack(views, -1) - 2]


def _returns_to_go(log: Log, gamma: float) -> Tensor:
    """[R], the discounted reward from each row to its episode's end, by doubling the look-ahead."""
    returns, left, span = log.reward, log.lengths[log.episode] - log.t, 1
    while span < log.max_length:
        returns, span = returns + gamma**span * returns.roll(-span) * (left > span), 2 * span
    return returns
