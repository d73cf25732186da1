"""Importance sampling (Precup, Sutton and Singh, 2000).

Each estimator targets the discounted return of an episode as the log delimits it. W is an episode's
last weight and G its discounted return.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from orlbook.logs.layout import Block, discounts
from orlbook.ope.estimate import Estimate
from orlbook.ope.weights import Weights

# Values on a log's rows, which need not all exist at once: given a block, its part of them, shaped.
ByBlock = Callable[[Block], Tensor]


def ordinary_is(weights: Weights, *, gamma: float) -> Estimate:
    """IS = mean_i W G. Unbiased, with a variance that can grow geometrically with the horizon.

    Args:
        weights: The target's weights on a log of N episodes, from `importance_weights`.
        gamma: The discount, in [0, 1].

    Returns:
        The estimate, with each episode's W G as `per_episode`.

    Raises:
        InputError: `gamma` is outside [0, 1].
    """
    return Estimate.of_mean(weights.log_final.exp() * weights.log.returns(gamma))


def weighted_is(weights: Weights, *, gamma: float) -> Estimate:
    """WIS = sum_i W G / sum_i W. Biased but consistent; undefined if every W is zero.

    Args:
        weights: The target's weights on a log of N episodes, from `importance_weights`.
        gamma: The discount, in [0, 1].

    Returns:
        The estimate, which lies within the range of the logged returns, or is NaN if undefined. Its
        standard error is NaN if one episode has all the weight.

    Raises:
        InputError: `gamma` is outside [0, 1].
    """
    share, returns = weights.log_final.softmax(0), weights.log.returns(gamma)
    value = share @ returns
    return Estimate(value, value + len(share) * _leave_one_out(share) * (returns - value))


def per_decision_is(weights: Weights, *, gamma: float) -> Estimate:
    """PDIS = mean_i sum_t gamma^t w_t r_t. Unbiased: later actions cannot change a reward.

    Args:
        weights: The target's weights on a log of N episodes, from `importance_weights`.
        gamma: The discount, in [0, 1].

    Returns:
        The estimate, with each episode's sum_t gamma^t w_t r_t as `per_episode`.

    Raises:
        InputError: `gamma` is outside [0, 1].
    """
    return Estimate.of_mean(weighted_sums(weights, by_block(weights.log.reward), gamma))


def per_decision_wis(weights: Weights, *, gamma: float) -> Estimate:
    """PDWIS = sum_t gamma^t (sum_i w_t r_t / sum_i w_t). Biased but consistent.

    An episode that has ended pays zero and stays in the denominators. Leaving it out would
    estimate the rewards of the survivors instead.

    Args:
        weights: The target's weights on a log of N episodes, from `importance_weights`.
        gamma: The discount, in [0, 1].

    Returns:
        The estimate. Its value is NaN if at some step every weight is zero, and its standard error
        is NaN if at some step one running episode has all the weight.

    Raises:
        InputError: `gamma` is outside [0, 1].
    """
    return normalized_sum(weights, by_block(weights.log.reward), gamma)


def by_block(x: Tensor) -> ByBlock:
    return lambda block: block.of(x)


def weighted_sums(weights: Weights, x: ByBlock, gamma: float) -> Tensor:
    """[N], sum_t gamma^t w_t x_t."""
    log = weights.log
    powers, sums = (
        discounts(gamma, log.max_length, weights.log_w),
        weights.log_w.new_empty(log.n_episodes),
    )
    for block in log.layout.blocks(weights.log_w):
        terms = block.of(weights.log_w).exp().mul_(x(block))
        sums[block.episodes] = block.layout.discounted_sums(terms, powers)
    return sums


def normalized_sum(weights: Weights, x: ByBlock, gamma: float) -> Estimate:
    """sum_t gamma^t (sum_i w_t x_t / sum_i w_t), for `x` on the log's rows."""
    log, log_totals = weights.log, weights.log_totals
    powers, means = discounts(gamma, log.max_length, log_totals), torch.zeros_like(log_totals)
    influence = means.new_empty(log.n_episodes)

    def shares(block: Block) -> Tensor:
        return (block.of(weights.log_w) - block.layout.at_step(log_totals)).exp_()

    for block in log.layout.blocks(weights.log_w):
        block.layout.add_by_step_(means, shares(block).mul_(x(block)))
    for block in log.layout.blocks(weights.log_w):
        pull = _leave_one_out(shares(block)).mul_(x(block) - block.layout.at_step(means))
        influence[block.episodes] = block.layout.discounted_sums(pull, powers)

    means *= powers
    value = means.sum() if log_totals.isfinite().all() else means.new_tensor(torch.nan)
    # After its end an episode pulls each mean towards zero, by its frozen weight's share.
    for sign in 1, -1:
        later = ((sign * means).clamp(min=0).log() - log_totals).flip(0).logcumsumexp(0).flip(0)
        later = torch.cat([later, later.new_full((1,), -torch.inf)])
        influence.sub_(later[log.lengths].add_(weights.log_final).exp_(), alpha=sign)
    return Estimate(value, influence.mul_(log.n_episodes).add_(value))


def _leave_one_out(share: Tensor) -> Tensor:
    """Dropping a point moves a weighted mean by share / (1 - share) times its deviation.

    The first-order factor, `share`, would make an estimate that rests on one episode look exact.
    When that episode has all the weight the uncertainty is unknown: NaN.
    """
    rest = torch.threshold_(1 - share, 1e-12, torch.nan)
    return torch.div(share, rest, out=rest)
