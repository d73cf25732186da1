import math

import numpy as np
import pytest
import torch
from torch import distributions

from orlbook import InputError
from orlbook.fitting.noise import Noise
from orlbook.learners import log_integral_exp, squared_mmd
from orlbook.learners.networks.actors import Gaussian, SquashedGaussian


def test_the_tanh_density_is_the_change_of_variables():
    mean, log_std = torch.tensor([0.3, -1.0]).double(), torch.tensor([-0.5, 0.2]).double()
    action = torch.tensor([[0.1, -0.9], [0.8, 0.5]]).double()
    normal = distributions.Normal(mean, log_std.exp())
    expected = (normal.log_prob(action.atanh()) - (1 - action**2).log()).sum(-1)
    torch.testing.assert_close(SquashedGaussian(mean, log_std).log_prob(action), expected)


def test_the_tanh_density_stays_exact_where_tanh_rounds_to_one():
    far = torch.tensor([30.0])
    log_prob = SquashedGaussian(far, torch.zeros(1)).log_prob_before_tanh(far)
    assert log_prob.item() == pytest.approx(-math.log(2 * math.pi) / 2 + 60 - math.log(4))


def test_draws_come_with_their_own_density(rng):
    policy = SquashedGaussian(torch.tensor([0.3, -0.2]), torch.tensor([-1.0, -0.7]))
    action, log_prob = policy.sample_with_log_prob(Noise(rng, torch.device("cpu")), 50)
    torch.testing.assert_close(log_prob, policy.log_prob(action), atol=1e-3, rtol=0)


def test_gaussian_kl_matches_torch(rng):
    m, s, n, t = torch.as_tensor(rng.normal(size=(4, 5, 3)))
    p, q = distributions.Normal(m, s.exp()), distributions.Normal(n, t.exp())
    expected = distributions.kl_divergence(p, q).sum(-1)
    torch.testing.assert_close(Gaussian(m, s).kl(Gaussian(n, t)), expected)


@pytest.mark.parametrize(("kernel", "k"), [("laplacian", -7 / 2), ("gaussian", -25 / 8)])
def test_mmd_between_two_points(kernel, k):
    x, y = torch.zeros(1, 2), torch.tensor([[3.0, 4.0]])
    assert squared_mmd(x, y, bandwidth=2, kernel=kernel).item() == pytest.approx(
        2 - 2 * math.exp(k)
    )


def test_mmd_between_normals_has_the_closed_form_plus_its_diagonal(rng):
    n, repeats = 4, 20_000
    x, y = torch.as_tensor(rng.normal(size=(2, n, repeats, 1)))
    estimates = squared_mmd(x, y + 1.5, bandwidth=1, kernel="gaussian")
    within = 3**-0.5
    expected = 2 * within * (1 - math.exp(-(1.5**2) / 6)) + 2 * (1 - within) / n
    assert abs(estimates.mean() - expected) < 4 * estimates.std() / repeats**0.5


def test_mmd_of_a_sample_with_itself_is_zero(rng):
    x = torch.as_tensor(rng.normal(size=(4, 3, 2)))
    assert squared_mmd(x, x, bandwidth=1).abs().max() < 1e-15


def test_mmd_refuses_an_unknown_kernel():
    with pytest.raises(InputError, match="kernel"):
        squared_mmd(torch.zeros(1, 1), torch.zeros(1, 1), bandwidth=1, kernel="cosine")


def test_mixed_proposals_estimate_the_integral_of_exp_q(rng):
    noise, n = Noise(rng, torch.device("cpu")), 100_000
    policy = SquashedGaussian(torch.tensor([0.5]), torch.tensor([0.0]))
    drawn, log_prob = policy.sample_with_log_prob(noise, n)
    q = 2 * torch.cat([drawn, noise.uniform(n, 1)])[:, 0]
    log_density = torch.cat([log_prob, torch.full((n,), -math.log(2))])
    error = (q - log_density).exp().std() / (2 * n) ** 0.5
    assert abs(log_integral_exp(q, log_density).exp() - np.sinh(2)) < 4 * error
