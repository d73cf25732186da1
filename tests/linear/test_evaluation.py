from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import linalg
from torch.testing import assert_close

from orlbook import InputError, linear, mdp, ope, tasks
from orlbook.linear.shift import shift_coefficient


def test_lspe_is_the_backward_recursion_with_the_ridge_added_to_the_sum(rng):
    arrays = [(rng.normal(size=(2, n, 3)), rng.normal(size=(2, n))) for n in (5, 9, 7)]
    arrays = [(x, r, rng.normal(size=x.shape)) for x, r in arrays]
    ours = linear.lspe([linear.Sample(*map(torch.as_tensor, a)) for a in arrays], ridge=2.0)
    for i in range(2):
        theta = np.zeros(3)
        for h in 2, 1, 0:
            x, r, ahead = (a[i] for a in arrays[h])
            theta = np.linalg.inv(x.T @ x + 2 * np.eye(3)) @ x.T @ (r + ahead @ theta)
            assert_close(ours[i, h].numpy(), theta)


def test_counts_stand_for_repeated_rows(rng):
    levels = linear.hard_instance(4, 3).sample(20, rng, n_repeats=3)

    def spelt_out(level, i):
        columns = level.features, level.rewards[i], level.next_features
        return linear.Sample(*(x.repeat_interleave(level.counts[i].long(), 0) for x in columns))

    for i, theta in enumerate(linear.lspe(levels, ridge=0.5)):
        assert_close(theta, linear.lspe([spelt_out(level, i) for level in levels], ridge=0.5))


def test_a_sample_that_misses_a_direction_is_an_error(rng):
    with pytest.raises(InputError, match="singular"):
        linear.lspe(linear.hard_instance(8, 2).sample(7, rng))
    with pytest.raises(InputError, match="singular"):
        shift_coefficient(torch.ones(2, 2), torch.eye(2))


def test_the_error_of_fitted_q_iteration_obeys_the_identity(rng):
    sample, star = linear.gaussian_sample(30, 10, rng, gamma=0.9)
    noise = torch.as_tensor(rng.normal(size=(1, 30)))
    sample = replace(sample, rewards=sample.rewards + noise)
    x, star = sample.features[0], star[0]
    step = 0.9 * linear.amplification(sample, ridge=0.1)[0]
    push = torch.linalg.solve(
        x.T @ x / 30 + 0.1 * torch.eye(10).double(), x.T @ noise[0] / 30 - 0.1 * star
    )
    error = sum(step.matrix_power(t) @ push for t in range(12)) - step.matrix_power(12) @ star
    ours = linear.fitted_q_iteration(sample, gamma=0.9, n_iterations=12, ridge=0.1)
    assert_close(ours[0, -1] - star, error)


@pytest.mark.parametrize(("n", "diverges"), [(150, True), (400, False)])
def test_the_gaussian_simulation_diverges_on_few_rows(n, diverges, rng):
    sample, star = linear.gaussian_sample(n, 100, rng, gamma=0.99, n_repeats=3)
    radius = 0.99 * linear.spectral_radius(linear.amplification(sample, ridge=1e-4))
    assert radius.mean() == pytest.approx(0.99 * (100 / (n - 100)) ** 0.5, rel=0.15)
    thetas = linear.fitted_q_iteration(sample, gamma=0.99, n_iterations=60, ridge=1e-4)
    error = (thetas[:, -1] - star).norm(dim=-1)
    assert (error > 1e3).all() if diverges else (error < 0.01).all()


def test_in_a_linear_mdp_any_data_give_the_bellman_iteration(rng):
    problem = linear.linear_mdp(12, 3, 5, rng, gamma=0.9)
    skewed = replace(problem, data=torch.as_tensor(rng.dirichlet(np.full(36, 0.3))).view(12, 3))
    assert linear.completeness_error(problem) < 1e-12
    thetas = linear.fitted_q_iteration(skewed.population()[0], gamma=0.9, n_iterations=40)
    ours = torch.einsum("sad,td->tsa", problem.features, thetas)
    assert_close(ours.flip(0), mdp.q_values(problem.mdp, problem.target, gamma=0.9, horizon=40))
    error = (ours - mdp.q_values(problem.mdp, problem.target, gamma=0.9)).abs().amax((1, 2))
    assert (error <= 0.9 ** torch.arange(1, 41) / 0.1).all()


def test_the_distances_from_the_assumptions_in_a_case_worked_by_hand():
    # Two states that swap, with the features 1 and 0. Only the second pays, so Q = (2, 4) / 3.
    world = mdp.MDP(
        torch.tensor([[[0.0, 1]], [[1, 0]]]),
        torch.tensor([[0.0], [1]]),
        torch.tensor([1.0, 0]),
        torch.tensor([False, False]),
    )
    ones = torch.ones(2, 1)
    problem = linear.Problem(world, torch.tensor([[[1.0]], [[0]]]), ones, ones, gamma=0.5)
    assert linear.realizability_error(problem) == pytest.approx(4 / 3 / 2**0.5)
    assert linear.completeness_error(problem) == pytest.approx((1.25 / 2) ** 0.5)


def test_sampled_rewards_have_the_noise_of_single_draws(rng):
    world = replace(tasks.one_state((1.0, 3.0)).mdp, reward_noise=2.0)
    half = world.uniform_policy()
    problem = linear.Problem(world, torch.ones(1, 2, 1).double(), half, half, gamma=0.0)
    (sample,) = problem.sample(50, rng, n_repeats=5000)
    means = linear.fitted_q_iteration(sample, gamma=0.0, n_iterations=1).flatten()
    assert means.var() == pytest.approx((1 + 4) / 50, rel=0.08)
    with pytest.raises(InputError, match="split a draw"):
        problem.sample(51, rng, balanced=True)


def test_a_log_gives_the_iterates_of_linear_fqe(ragged_task, rng):
    log, target = ragged_task.collect(60, rng), ragged_task.target
    features = torch.as_tensor(rng.normal(size=(6, 3, 4)))
    sample, starts = linear.from_log(log, target, features, rng)
    thetas = linear.fitted_q_iteration(sample, gamma=0.9, n_iterations=8, ridge=0.01)
    q = ope.linear_fqe(log, target, features, gamma=0.9, n_iterations=8, ridge=0.01)
    assert_close(torch.einsum("sad,kd->ksa", features, thetas), q)
    assert_close(starts @ thetas[-1], (target * q[-1]).sum(-1)[log.state[log.first]])


def test_the_shift_coefficient_is_the_top_generalised_eigenvalue_or_one(rng):
    a, b = (x @ x.T for x in rng.normal(size=(2, 4, 6)))
    top = linalg.eigh(b, a, eigvals_only=True)[-1]
    both = torch.as_tensor(np.stack([b, b / top / 2]))
    assert shift_coefficient(torch.as_tensor(a), both).tolist() == pytest.approx([top, 1])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [([(3, 2), (3,), (3, 1)], "next_features"), ([(3, 2), (2,), (3, 2)], "rewards")],
)
def test_a_sample_checks_its_shapes(shapes, message):
    with pytest.raises(InputError, match=message):
        linear.Sample(*map(torch.ones, shapes))
