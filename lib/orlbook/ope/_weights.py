"""Importance weights, kept as logarithms so that long products neither overflow nor vanish."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from orlbook._errors import InputError, check_positive
from orlbook._segments import logsumexp_by
from orlbook.logs import Log
from orlbook.policies import Policy, as_policy


@dataclass(frozen=True, eq=False)
class Weights:
    """w_t = rho_0 ... rho_t on every row of a log, where rho = pi_e(a|s) / pi_b(a|s).

    An episode that has ended keeps its last weight at every later step.

    Attributes:
        log: The rows, with the probabilities that were used.
        log_w: [R], log w_t; -inf from the first action that the target never takes.
    """

    log: Log
    log_w: Tensor

    @property
    def log_final(self) -> Tensor:
        """[N], log W, each episode's last weight."""
        return self.log_w[self.log.last]

    @cached_property
    def log_totals(self) -> Tensor:
        """[H], log sum_i w_t, over all episodes, those that have ended included."""
        return self._log_sums(self.log_w)

    def ess(self) -> Tensor:
        """The effective sample size of whole episodes.

        Returns:
            (sum W)^2 / sum W^2, from 1 to N; NaN if every W is zero.
        """
        return 1 / self.log_final.softmax(0).square().sum()

    def ess_by_step(self) -> Tensor:
        """How the effective sample size falls along the episodes.

        Returns:
            [H], that of w_t.
        """
        return (2 * self.log_totals - self._log_sums(2 * self.log_w)).exp()

    def clip(self, cap: float) -> "Weights":
        """Less variance, at the price of bias.

        Args:
            cap: The largest weight.

        Returns:
            min(w_t, cap).

        Raises:
            InputError: If the cap is not positive.
        """
        check_positive(cap=cap)
        return Weights(self.log, self.log_w.clamp(max=math.log(cap)))

    def _log_sums(self, log_x: Tensor) -> Tensor:
        log, horizon = self.log, self.log.max_length
        ended = logsumexp_by(log_x[log.last], log.lengths, horizon + 1).logcumsumexp(0)
        running = log._layout.logsumexp_by_step(log._layout.shaped(log_x))
        return torch.logaddexp(running, ended[:-1])


def log_ratios(log: Log, target: Policy | Tensor | None = None) -> Tensor:
    """[R], log rho of the logged actions. Without a target, the log's `target_prob` is used."""
    if log.behavior_prob is None:
        raise InputError(
            f"{log.source} has no 'behavior_prob' column, and importance weights need one. "
            "`estimate_behavior` can estimate it from the states."
        )
    if target is not None:
        with torch.no_grad():
            log_target = as_policy(target, log).log_prob(log.states()[0], log.action)
    elif log.target_prob is not None:
        log_target = log.target_prob.log()
    else:
        raise InputError(f"{log.source} has no 'target_prob' column, so a policy is needed.")
    return log.behavior_prob.log().neg_().add_(log_target)


def importance_weights(log: Log, target: Policy | Tensor | None = None) -> Weights:
    """The weights that turn the log's episodes into the target's.

    Nothing is added to any probability. They are valid only if the behavior policy can take every
    action that the target can. Without a target, the log's `target_prob` is used.

    Args:
        log: With `behavior_prob`, and numbered like the target.
        target: A policy or an [S, A] table.

    Returns:
        w_t on every row.

    Raises:
        InputError: If the log lacks the probabilities, or has masks and was not aligned with the
            target.
    """
    log_rho = log._layout.shaped(log_ratios(log, target))
    return Weights(log, log._layout.running_sum_(log_rho).flatten())
