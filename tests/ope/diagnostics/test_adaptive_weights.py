import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import ope, read_log
from orlbook.ope.weights import stabilized


def weights_of(action, prob):
    rows = {"action": action, "reward": 0.0, "behavior_prob": prob, "target_prob": action}
    return ope.importance_weights(read_log(pd.DataFrame(rows)))


def test_an_arm_counts_by_the_root_of_its_propensity(rng):
    chance = np.repeat([0.64, 0.04], 2000)
    action = 1 * (rng.random(4000) < chance)
    plain = weights_of(action, np.where(action, chance, 1 - chance))
    v = (stabilized(plain, torch.arange(4000)).log_w - plain.log_w).exp()[action == 1]
    assert (v[100] / v[-1]).item() == pytest.approx((0.64 / 0.04) ** 0.5, rel=0.01)


def test_an_episodes_factor_depends_on_earlier_episodes_alone(rng):
    prob, order = rng.uniform(0.1, 1, 50), torch.as_tensor(rng.permutation(50))

    def factors(prob):
        plain = weights_of(np.ones(50, int), prob)
        log_v = (stabilized(plain, order).log_w - plain.log_w)[order]
        return log_v - log_v[0]

    changed = prob.copy()
    changed[order[30]] = 0.001
    assert factors(changed)[:31] == pytest.approx(factors(prob)[:31])
    assert factors(changed)[31] < factors(prob)[31] - 1
