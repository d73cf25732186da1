import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from orlbook import InputError, linear, mdp, tasks

SIZES = [(4, 1), (4, 5), (6, 3), (8, 4)]


def estimates(problem, n, rng, n_repeats):
    levels = problem.sample(n, rng, n_repeats=n_repeats, balanced=True)
    return linear.lspe(levels)[:, 0] @ problem.start_features


@pytest.mark.parametrize(("d", "horizon"), SIZES)
def test_every_policy_has_the_linear_q_of_the_paper(d, horizon, rng):
    problem, m = linear.hard_instance(d, horizon), d // 2
    problem = replace(problem, target=tasks.random_policy(problem.mdp, rng))
    q = mdp.q_values(problem.mdp, problem.target, gamma=1.0)[:-2].view(horizon, m + 1, 2)
    plain = m ** (-torch.arange(1, horizon + 1).double() / 2)
    assert_close(q[:, :m, 0], plain[:, None].expand(-1, m))
    assert_close(q[:, m], m**0.5 * plain[:, None].expand(-1, 2))
    assert linear.realizability_error(problem) < 1e-12
    assert problem.value() == pytest.approx(1)
    assert problem.features.norm(dim=-1).max() == pytest.approx(1)
    assert problem.mdp.rewards.abs().max() <= 1


@pytest.mark.parametrize(("d", "horizon"), SIZES)
def test_coverage_is_perfect_and_the_shift_coefficients_are_d_then_m_plus_one(d, horizon):
    problem = linear.hard_instance(d, horizon)
    levels = problem.population()
    for level in levels:
        assert_close(level.covariance, torch.eye(d).double() / d)
        assert linear.coverage(level.covariance) == pytest.approx(1 / d)
    found = linear.shift_coefficients(levels, problem.start_features)
    assert found.tolist() == pytest.approx([d] + [d / 2 + 1] * (horizon - 1))


def test_the_two_instances_differ_only_in_the_last_coin():
    zero, one = (linear.hard_instance(6, 4, value=value) for value in (0, 1))
    assert zero.value() == 0
    for h, (a, b) in enumerate(zip(zero.population(), one.population(), strict=True)):
        assert torch.equal(a.features, b.features) and torch.equal(a.rewards, b.rewards)
        assert torch.equal(a.next_features, b.next_features)
        assert torch.equal(a.counts, b.counts) == (h < 3)
    assert b.counts @ b.rewards == pytest.approx(3**-2)


@pytest.mark.parametrize(("horizon", "spread"), [(2, 0.194), (4, 0.798), (6, 3.20)])
def test_lspe_is_unbiased_with_the_variance_of_the_closed_form(horizon, spread, rng):
    found, n_repeats = estimates(linear.hard_instance(8, horizon), 800, rng, 20_000), 20_000
    exact = math.sqrt(2 * 4**horizon * (1 - 4**-horizon) / 800)
    assert exact == pytest.approx(spread, rel=2e-3)
    assert found.mean() == pytest.approx(1, abs=4 * exact / n_repeats**0.5)
    assert found.std() == pytest.approx(exact, rel=4 / (2 * n_repeats) ** 0.5)


@pytest.mark.parametrize("d", [4, 8])
def test_the_samples_that_lspe_needs_grow_by_half_of_d_with_each_level(d, rng):
    def needed(horizon):
        zero, one = (linear.hard_instance(d, horizon, value=value) for value in (0, 1))

        def error(n):
            wrong = estimates(zero, n, rng, 500) > 0.5, estimates(one, n, rng, 500) <= 0.5
            return torch.cat(wrong).double().mean()

        return linear.samples_needed(error, multiple=d, precision=0.05)

    assert math.log(needed(12) / needed(3)) / 9 == pytest.approx(math.log(d / 2), rel=0.1)


@pytest.mark.parametrize(("n", "bias"), [(1, 0.5), (2, 0.9), (7, 0.25), (400, 0.1)])
def test_the_likelihood_ratio_test_errs_by_half_the_overlap_of_the_two_laws(n, bias):
    laws = stats.binom.pmf(np.arange(n + 1)[:, None], n, [0.5, (1 + bias) / 2])
    assert linear.likelihood_ratio_error(n, bias=bias) == pytest.approx(laws.min(1).sum() / 2)


@pytest.mark.parametrize("bias", [1e-2, 1e-5])
def test_the_best_test_needs_the_samples_of_the_normal_approximation(bias):
    n = linear.samples_needed(lambda n: linear.likelihood_ratio_error(n, bias=bias))
    assert n == pytest.approx((2 * stats.norm.ppf(0.9) / bias) ** 2, rel=0.011)


def test_the_search_finds_the_least_multiple_or_gives_up():
    assert linear.samples_needed(lambda n: 1 / n, risk=1 / 37) == 37
    assert linear.samples_needed(lambda n: 1 / n, risk=1 / 37, multiple=8) == 40
    assert linear.samples_needed(lambda n: 0.0) == 1
    with pytest.raises(InputError, match="still above"):
        linear.samples_needed(lambda n: math.nan)


@pytest.mark.parametrize("stretch", [1.0, 1.3, 2.0])
def test_stretch_breaks_completeness_and_sets_the_growth_of_the_variance(stretch, rng):
    problem = linear.hard_instance(8, 6, value=0.5, stretch=stretch)
    assert problem.value() == pytest.approx(0.5)
    assert linear.realizability_error(problem) < 1e-12
    assert (linear.completeness_error(problem) < 1e-12) == (stretch == 1)
    exact = 2 * (stretch**12 - 0.25) / 800
    assert estimates(problem, 800, rng, 5000).var() == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_data_on_the_starred_pair_lower_the_shift(share):
    problem = linear.hard_instance(8, 3, starred_share=share)
    along = share + (1 - share) / 8
    found = linear.shift_coefficients(problem.population(), problem.start_features)
    assert found.tolist() == pytest.approx([1 / along] + [1 + (1 - share) / 2 / along] * 2)
    assert linear.lspe(problem.population())[0] @ problem.start_features == pytest.approx(1)


def test_rollouts_from_the_start_give_the_value_away(rng):
    problem = linear.hard_instance(8, 9)
    log = tasks.collect(problem.mdp, problem.mdp.uniform_policy(), 3, rng)
    assert log.returns().tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    "changes",
    [{"d": 5}, {"d": 2}, {"horizon": 0}, {"value": 2}, {"stretch": 3}, {"starred_share": -1}],
)
def test_an_impossible_instance_names_the_argument(changes):
    with pytest.raises(InputError, match=f"^{next(iter(changes))} must"):
        linear.hard_instance(**{"d": 8, "horizon": 3} | changes)
