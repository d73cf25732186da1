"""The audit's statistics: cases worked by hand, and their size and power by simulation."""

import numpy as np
import pytest
from scipy.special import expit

from orlbook.ope.diagnostics.hypotheses import (
    cochran_q,
    design_effect,
    gains_by_period,
    score_test,
    smoothness,
)


def test_the_scores_of_orthogonal_features_add_up_to_the_chi_squared_worked_by_hand():
    x = np.repeat([0.5, -0.5], 50)
    treated = np.r_[np.arange(50) < 35, np.arange(50) < 20]
    z = score_test(np.c_[np.ones(100), x], treated[:, None] - 0.5, np.array(0.25))
    assert z[:, 0] == pytest.approx([1, 3]) and (z**2).sum() == pytest.approx(10)


def test_the_score_test_keeps_its_size_and_sees_wrong_propensities(rng):
    s = rng.normal(size=(1000, 1))

    def rejected(slope):
        p, action = expit(s), rng.random((1000, 1000)) < expit(slope * s)
        return (np.abs(score_test(s, action - p, p * (1 - p))) > 1.96).mean()

    assert 0.025 < rejected(1) < 0.065 and rejected(1.5) > 0.98


def test_two_rare_events_that_coincide_prove_nothing():
    rare = (np.arange(10_000) < 2)[:, None] - 2e-4
    assert score_test(rare, rare, np.array(2e-4)).item() < 1.5


def test_actions_drawn_once_for_each_group_count_once(rng):
    group = np.arange(1000) // 20
    x, action = rng.normal(size=(50, 1))[group], rng.integers(2, size=(50, 400))[group]
    assert score_test(x, action - 0.5, np.array(0.25)).std() > 4
    assert score_test(x, action - 0.5, np.array(0.25), group).std() == pytest.approx(1, abs=0.1)


def test_cochrans_statistic_worked_by_hand():
    found = cochran_q(np.array([0.3, 0.1, -0.1]), np.full(3, 0.01))
    assert found == pytest.approx((8, 0.0183), abs=5e-5)


def test_a_trend_that_both_actions_share_leaves_the_gain_alone(rng):
    period, p = np.arange(2000) // 400, []
    for _ in range(400):
        action = rng.integers(2, size=2000)
        y = rng.normal(0.3 * action + 0.2 * period)
        gains = gains_by_period(y, 2.0 * action - 1, np.arange(2000), period)
        p.append(cochran_q(*gains)[1])
    assert 0.01 < np.mean(np.array(p) < 0.05) < 0.07
    assert gains[0] == pytest.approx(0.3, abs=0.4)


@pytest.mark.parametrize(("by_id", "effect"), [(True, 2.8), (False, 1)])
def test_shared_rewards_widen_a_gain_only_if_ids_share_their_action(by_id, effect, rng):
    person = np.arange(2000) // 10
    reward = rng.normal(rng.normal(0, 0.2**0.5, (200, 500))[person], 0.8**0.5)
    sign = rng.choice([-1, 1], (2000, 500))[person if by_id else slice(None)]
    effects, p = design_effect(sign * reward, person)
    assert effects.mean() == pytest.approx(effect, abs=0.05)
    assert (p < 0.05).mean() == pytest.approx(1 if by_id else 0.05, abs=0.025)


def test_amounts_are_smooth_and_numbered_labels_are_not(rng):
    level = rng.integers(100, size=5000)
    scores = rng.normal(np.c_[np.sin(level / 10), rng.normal(size=100)[level]])
    amount, label = smoothness(scores, level)
    assert amount > 0.9 and label < 0.3
