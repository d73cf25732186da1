import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError, linear
from orlbook.fitting import MLP


def test_fourier_features_approach_the_gaussian_kernel(rng):
    x = torch.as_tensor(rng.normal(size=(5, 3)))
    phi = linear.fourier_features(3, 40_000, rng, bandwidth=2.0)(x)
    assert_close(phi @ phi.T, (-(torch.cdist(x, x) ** 2) / 8).exp(), atol=5 / 40_000**0.5, rtol=0)


def test_a_network_is_linear_in_its_frozen_features(rng):
    network, x = MLP([3, 8, 5, 1], rng, members=2), torch.as_tensor(rng.normal(size=(9, 3))).float()
    phi = linear.network_features(network, member=1)
    head = torch.cat([network.weights[-1][1], network.biases[-1][1]])
    before = network(x)[1]
    with torch.no_grad():
        network.weights[0].zero_()
    assert_close(phi(x) @ head, before)


def test_the_best_design_for_a_parabola_is_a_third_at_each_end_and_the_middle():
    x = torch.linspace(-1, 1, 9).double()
    shares = linear.optimal_design(torch.stack([x**0, x, x**2], 1), tolerance=1e-6)
    assert shares[::4].tolist() == pytest.approx([1 / 3] * 3, abs=1e-4)


def test_the_design_brings_the_largest_leverage_down_to_d(rng):
    pairs = torch.as_tensor(rng.standard_t(3, size=(50, 4, 6)))
    shares, x = linear.optimal_design(pairs), pairs.flatten(0, 1)
    assert shares.shape == (50, 4) and shares.sum() == pytest.approx(1)
    covariance = x.T * shares.flatten() @ x
    assert_close(linear.leverage(x, covariance), (x @ covariance.inverse() @ x.T).diag())
    assert 6 <= linear.leverage(x, covariance).max() <= 6.06
    assert linear.leverage(x, x.T @ x / 200).max() > 30


def test_a_design_that_cannot_be_found_says_so(rng, monkeypatch):
    monkeypatch.setattr(linear.shift, "_MAX_ROUNDS", 2)
    with pytest.raises(InputError, match="span 1 of 2"):
        linear.optimal_design(torch.ones(5, 2))
    with pytest.raises(RuntimeError, match="converge"):
        linear.optimal_design(torch.as_tensor(rng.normal(size=(30, 3))))
