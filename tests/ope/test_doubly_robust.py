from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

from orlbook import ope, tasks
from orlbook.ope.dr import minimize_on_simplex


def dr_of_each(log, task, q):
    weights, values = (
        ope.importance_weights(log, task.target),
        ope.table_values(log, task.target, q),
    )
    return ope.doubly_robust(weights, values, gamma=task.gamma).per_episode


@pytest.mark.parametrize("c", [0.0, 1.0, 4.0])
def test_the_variance_of_dr_with_a_constant_critic(c):
    task = tasks.one_state((1.0, 1.0))
    log, probs = task.enumerate()
    x = dr_of_each(log, task, torch.full_like(task.target, c))
    assert probs @ x == pytest.approx(1)
    assert probs @ (x - 1) ** 2 == pytest.approx((1 - c) ** 2 / 4)


def test_dr_with_an_exact_critic_survives_wrong_probabilities(episodic):
    task, answers = episodic.task, episodic.answers
    log, probs = task.enumerate()
    wrong = replace(log, behavior_prob=log.behavior_prob.sqrt())
    assert probs @ dr_of_each(wrong, task, answers["q_true"]) == pytest.approx(answers["j_pi_e"])
    assert abs(probs @ dr_of_each(wrong, task, episodic.q_hat) - answers["j_pi_e"]) > 0.01


def test_a_zero_critic_gives_the_per_decision_estimators(episodic):
    log, target, gamma = episodic.log, episodic.task.target, episodic.gamma
    weights = ope.importance_weights(log, target)
    zero = ope.table_values(log, target, torch.zeros_like(target))
    assert ope.doubly_robust(weights, zero, gamma=gamma).value == pytest.approx(
        episodic.answers["pdis"]
    )
    assert ope.weighted_dr(weights, zero, gamma=gamma).value == pytest.approx(
        episodic.answers["pdwis"]
    )


def test_mrdrs_best_constant_makes_dr_exact_and_dm_wrong():
    task = tasks.one_state((1.0, 0.0))
    log, _ = task.enumerate()
    constant = torch.ones(1, 2, 1, dtype=torch.float64)
    weights = ope.importance_weights(log, task.target)
    q = ope.mrdr(weights, task.target, gamma=1, features=constant, ridge=0)
    assert ope.direct_method(ope.table_values(log, task.target, q)).value == pytest.approx(1.5)
    assert dr_of_each(log, task, q).tolist() == pytest.approx([0.75, 0.75])


def test_no_nearby_table_gives_dr_less_variance_than_mrdrs(ragged_task, rng):
    log = ragged_task.collect(500, rng)
    weights = ope.importance_weights(log, ragged_task.target)
    q = ope.mrdr(weights, ragged_task.target, gamma=ragged_task.gamma, ridge=1e-9)
    best = dr_of_each(log, ragged_task, q).var()
    for shake in torch.as_tensor(rng.normal(0, 0.01, (20, *q.shape))):
        assert dr_of_each(log, ragged_task, q + shake).var() > best


@pytest.mark.parametrize("fit", ["model", "mrdr"])
def test_cross_fitting_scores_no_episode_with_its_own_rewards(ragged_task, rng, fit):
    log, target = ragged_task.collect(60, rng), ragged_task.target

    def q_rows(log):
        same_folds = np.random.default_rng(3)
        if fit == "model":
            return ope.cross_fit_model(log, target, same_folds, gamma=0.9).q
        return ope.cross_fit_mrdr(
            ope.importance_weights(log, target), target, same_folds, gamma=0.9
        ).q

    mine = log.episode == 7
    change = (q_rows(replace(log, reward=log.reward + 100 * mine)) - q_rows(log)).abs()
    assert change[mine].max() < 1e-9
    assert change[~mine].max() > 0.1


def test_magic_follows_a_right_model_and_leaves_a_wrong_one(rng):
    def errors(task, n):
        log = task.collect(n, rng)
        weights = ope.importance_weights(log, task.target)
        values = ope.cross_fit_model(log, task.target, rng, gamma=1, shrinkage=0)
        found = [f(weights, values, gamma=1) for f in (ope.magic, ope.weighted_dr)]
        return torch.stack([e.value for e in (*found, ope.direct_method(values))]) - task.value()

    magic, wdr, _ = (
        torch.stack([errors(tasks.model_win(), 200) for _ in range(30)]).square().mean(0)
    )
    assert magic < 0.7 * wdr
    magic, _, dm = errors(tasks.model_fail(), 20_000).abs()
    assert magic < 0.1 < 1 < dm


def test_the_simplex_solver_agrees_with_a_general_one(rng):
    for _ in range(5):
        root = rng.normal(size=(5, 5)) + 1
        matrix = root.T @ root
        theirs = minimize(
            lambda x, m=matrix: x @ m @ x,
            np.full(5, 0.2),
            bounds=[(0, 1)] * 5,
            constraints={"type": "eq", "fun": lambda x: x.sum() - 1},
            tol=1e-13,
        )
        ours = minimize_on_simplex(torch.as_tensor(matrix))
        assert_close(ours, torch.as_tensor(theirs.x), atol=1e-5, rtol=0)
