from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import ope, policies, read_log, tasks
from orlbook.ope.behavior import _misplaced, _quantile_gap


def test_counted_probabilities_approach_the_true_ones(ragged_task, rng):
    log = ragged_task.collect(5000, rng)
    fit = ope.estimate_behavior(replace(log, behavior_prob=None), ragged_task.target, rng)
    assert (fit.log.behavior_prob - log.behavior_prob).abs().max() < 0.05
    assert fit.calibration_error < 0.01
    assert fit.unsupported == 0


def test_counted_weights_average_one_even_on_small_logs(rng):
    task = tasks.one_state(behavior=0.25)
    fits = [ope.estimate_behavior(task.collect(20, rng), task.target, rng) for _ in range(300)]
    means = torch.stack(
        [ope.importance_weights(f.log, task.target).log_w.exp().mean() for f in fits]
    )
    assert abs(means.mean() - 1) < 0.02 + 3 * means.std() / 300**0.5


def test_a_network_recovers_probabilities_that_depend_on_features(rng):
    x = rng.normal(size=6000)
    p = 1 / (1 + np.exp(-1.5 * x))
    action = rng.random(6000) < p
    log = read_log(pd.DataFrame({"state_0": 10 * x + 50, "action": action, "reward": 0}))
    fit = ope.estimate_behavior(*policies.align(log, lambda s: np.full((len(s), 2), 0.5)), rng)
    assert np.abs(fit.log.behavior_prob.numpy() - np.where(action, p, 1 - p)).mean() < 0.03
    assert fit.calibration_error < 0.02


def test_densities_are_in_the_logs_own_units(rng):
    x, noise = rng.normal(size=(2, 4000))
    log = read_log(pd.DataFrame({"state_0": x, "action_0": 100 * x + 20 * noise, "reward": 0}))
    far = policies.GaussianPolicy(lambda s: 100 * s + 150, 0.0)
    fit = ope.estimate_behavior(log, far, rng)
    true = -(noise**2) / 2 - np.log(20 * np.sqrt(2 * np.pi))
    assert np.median(np.abs(fit.log.behavior_prob.log().numpy() - true)) < 0.1
    assert fit.calibration_error < 0.02
    assert fit.unsupported > 0.9


def test_the_calibration_checks_catch_wrong_predictions(rng):
    sure = torch.tensor([[0.9, 0.1]], dtype=torch.float64).expand(10_000, 2)
    assert _misplaced(sure, torch.arange(10_000) % 2) == pytest.approx(0.4, abs=0.01)
    assert _quantile_gap(torch.as_tensor(rng.random((10_000, 1))) ** 2) == pytest.approx(
        0.25, abs=0.03
    )
