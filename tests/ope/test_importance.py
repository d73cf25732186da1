from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from orlbook import ope, read_log, tasks
from orlbook.logs import layout
from orlbook.policies import TabularPolicy

ESTIMATORS = [ope.ordinary_is, ope.weighted_is, ope.per_decision_is, ope.per_decision_wis]


def test_every_estimate_matches_rational_arithmetic(episodic):
    log, gamma, target = episodic.log, episodic.gamma, episodic.task.target
    weights = ope.importance_weights(log, target)
    values = ope.table_values(log, target, episodic.q_hat)
    ours = {
        name: estimator(weights, gamma=gamma).value
        for name, estimator in zip(("is", "wis", "pdis", "pdwis"), ESTIMATORS, strict=True)
    }
    ours["dm"], ours["ess"] = ope.direct_method(values).value, weights.ess()
    ours["dr"] = ope.doubly_robust(weights, values, gamma=gamma).value
    ours["wdr"] = ope.weighted_dr(weights, values, gamma=gamma).value
    assert_close(ours, {name: episodic.answers[name] for name in ours}, atol=1e-9, rtol=0)
    for mistake in (
        "pdis_divided_by_n_twice",
        "dr_with_minus_v_hat",
        "pdwis_dropping_ended_episodes",
    ):
        assert abs(ours[mistake.split("_")[0]] - episodic.answers[mistake]) > 1e-3


def test_means_and_variances_match_rational_arithmetic(episodic):
    task, answers = episodic.task, episodic.answers
    log, probs = task.enumerate()
    weights = ope.importance_weights(log, task.target)
    estimates = {
        "var_is": ope.ordinary_is(weights, gamma=task.gamma),
        "var_pdis": ope.per_decision_is(weights, gamma=task.gamma),
    }
    for name, q in ("var_dr", episodic.q_hat), ("var_dr_true_q", answers["q_true"]):
        values = ope.table_values(log, task.target, q)
        estimates[name] = ope.doubly_robust(weights, values, gamma=task.gamma)
    for name, estimate in estimates.items():
        assert probs @ estimate.per_episode == pytest.approx(answers["j_pi_e"].item(), abs=1e-9)
        variance = probs @ (estimate.per_episode - answers["j_pi_e"]) ** 2
        assert variance == pytest.approx(answers[name].item(), abs=1e-9)


def test_wis_from_one_episode_has_the_behavior_policys_mean():
    task = tasks.one_state((1.0, 0.0))
    log, probs = task.enumerate()
    singles = [ope.importance_weights(log.select([i]), task.target) for i in range(2)]
    assert probs @ torch.stack([ope.weighted_is(w, gamma=1).value for w in singles]) == 0.5
    assert task.value() == 0.75


@pytest.mark.parametrize("horizon", [1, 4, 10])
def test_the_second_moment_of_the_weight_grows_geometrically(horizon):
    task = tasks.one_state(horizon=horizon)
    log, probs = task.enumerate()
    final = ope.importance_weights(log, task.target).log_final.exp()
    assert probs @ final**2 == pytest.approx(1.25**horizon)


def test_pdis_can_have_more_variance_than_is():
    task = tasks.one_state(horizon=2)
    log, probs = task.enumerate()
    weights = ope.importance_weights(replace(log, reward=1 - 2 * log.t.double()), task.target)
    assert probs @ ope.ordinary_is(weights, gamma=1).per_episode ** 2 == 0
    assert probs @ ope.per_decision_is(weights, gamma=1).per_episode ** 2 == pytest.approx(5 / 16)


def test_weights_are_the_padded_products_and_freeze_after_the_end(ragged_task, rng):
    log, target = ragged_task.collect(200, rng), ragged_task.target.clone()
    target[0] = target.new_tensor([0.5, 0.5, 0])
    w = log.padded(target[log.state, log.action] / log.behavior_prob, fill=1).cumprod(-1)
    weights = ope.importance_weights(log, target)
    assert isinstance(weights, ope.Weights)
    assert_close(weights.log_w.exp(), w[log.episode, log.t], atol=0, rtol=1e-12)
    assert_close(weights.ess_by_step(), w.sum(0) ** 2 / w.square().sum(0))
    assert_close(weights.clip(1.5).log_w.exp(), w.clamp(max=1.5)[log.episode, log.t])


def test_self_normalized_estimates_are_undefined_when_every_weight_is_zero(rng):
    task = tasks.one_state(horizon=60, target=1.0)
    weights = ope.importance_weights(task.collect(10, rng), task.target)
    assert ope.ordinary_is(weights, gamma=1).value == 0
    assert weights.ess().isnan()
    assert ope.weighted_is(weights, gamma=1).value.isnan()
    assert ope.per_decision_wis(weights, gamma=1).value.isnan()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_per_episode_terms_are_the_jackknifes(ragged_task, rng, estimator):
    log, n = ragged_task.collect(150, rng), 150

    def estimate(part):
        return estimator(ope.importance_weights(part, ragged_task.target), gamma=0.9)

    whole = estimate(log)
    without = torch.stack([estimate(log.select(np.arange(n) != i)).value for i in range(n)])
    influence = whole.per_episode - whole.value
    assert ((n - 1) * (whole.value - without) - influence).norm() < 0.02 * influence.norm()


def test_an_estimate_that_rests_on_one_episode_does_not_look_precise():
    frame = pd.DataFrame({"action": 0, "reward": [5.0, 0, 1, 0], "behavior_prob": 0.5})
    log = read_log(frame.assign(target_prob=[1, 1e-6, 1e-6, 1e-6]))
    assert ope.weighted_is(ope.importance_weights(log), gamma=1).std_error > 3


def test_episodes_of_one_length_give_the_same_results_without_an_index(rng, monkeypatch):
    task = tasks.graph(6, slip=0.2, reward_noise=1.0)
    log, target = task.collect(50, rng), task.target.index_fill(0, torch.tensor(3), 0)
    target[3, 0] = 1

    def results():
        weights = ope.importance_weights(log, target)
        estimates = (f(weights, gamma=0.9) for f in (ope.per_decision_is, ope.per_decision_wis))
        return weights.log_w, weights.ess_by_step(), [e.per_episode for e in estimates]

    fast = results()
    assert isinstance(log.layout, layout.Rectangular) and fast[0].isneginf().any()
    ragged = layout.Ragged(log.episode, log.t, log.first, log.max_length)
    monkeypatch.setattr(type(log), "layout", ragged)
    torch.testing.assert_close(fast, results())


def test_a_table_with_its_own_log_prob_is_asked_for_it(ragged_task, rng):
    class Certain(TabularPolicy):
        def log_prob(self, state, action):
            return torch.zeros(len(state), dtype=torch.float64)

    log = ragged_task.collect(20, rng)
    weights = ope.importance_weights(log, Certain(ragged_task.target))
    torch.testing.assert_close(weights.log_w[log.first], -log.behavior_prob[log.first].log())


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("size", [1, 5, 37])
def test_the_size_of_a_block_changes_nothing(ragged, size, ragged_task, rng, monkeypatch):
    task = ragged_task if ragged else tasks.graph(6, slip=0.2, reward_noise=1.0)
    log = task.collect(50, rng)

    def results():
        weights = ope.importance_weights(log, task.target)
        values = ope.table_values(log, task.target, task.mdp.mean_rewards, horizon="infinite")
        estimates = [f(weights, gamma=0.9) for f in (ope.per_decision_is, ope.per_decision_wis)]
        estimates += [f(weights, values, gamma=0.9) for f in (ope.doubly_robust, ope.weighted_dr)]
        return weights.ess_by_step(), [(e.value, e.per_episode) for e in estimates]

    whole = results()
    monkeypatch.setattr(layout, "_BLOCK_ROWS", size)
    assert len(list(log.layout.blocks(log.reward))) > 3
    torch.testing.assert_close(results(), whole, rtol=1e-12, atol=1e-12)
