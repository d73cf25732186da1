import numpy as np
import pytest
from torch.testing import assert_close

import orlbook
from orlbook import linear, mdp, ope, tasks

pytestmark = pytest.mark.gpu


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    world = tasks.random_mdp(5, 3, rng, stop=0.15, reward_noise=0.3)
    behavior, target = (tasks.random_policy(world, rng, concentration=20) for _ in range(2))
    return world, tasks.collect(world, behavior, 500, rng, horizon=8), target


def test_the_solvers_and_the_estimators_agree(case, device):
    def run(place):
        world, log, target = (x.to(place) for x in case)
        weights = ope.importance_weights(log, target)
        values = ope.cross_fit_model(log, target, np.random.default_rng(0), gamma=0.9)
        return [
            mdp.policy_iteration(world, gamma=0.9).policy,
            ope.per_decision_wis(weights, gamma=0.9).per_episode,
            ope.weighted_dr(weights, values, gamma=0.9).per_episode,
            ope.marginal_is(log, target, gamma=0.9).per_episode,
        ]

    assert_close(run(device), run("cpu"), check_device=False)


def test_the_whole_report_agrees(case, device):
    pytest.importorskip("scipy.special")
    here, there = (orlbook.evaluate(*case[1:], gamma=0.9, device=d) for d in ("cpu", device))
    assert_close(there.to_frame().to_numpy(), here.to_frame().to_numpy())


def test_the_linear_tools_agree(device):
    def run(place):
        problem = linear.hard_instance(8, 3).to(place)
        levels = problem.sample(400, np.random.default_rng(0), n_repeats=4)
        return linear.lspe(levels), linear.shift_coefficients(levels, problem.start_features)

    assert_close(run(device), run("cpu"), check_device=False)
