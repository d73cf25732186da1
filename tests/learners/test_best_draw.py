import numpy as np
import pytest
import torch
from scipy import stats

from orlbook import read_log
from orlbook.learners import Run
from orlbook.learners.networks.best_draw import even_draws


def test_the_draws_are_even_quantiles_and_start_at_the_median():
    draws = even_draws(7, 3)
    assert not draws[0].any()
    for column in draws.T:
        assert stats.norm.cdf(column.sort().values) == pytest.approx(np.arange(1, 8) / 8)


def test_each_seed_acts_by_its_own_smaller_critic(noise_frame):
    log = read_log(noise_frame())
    run = Run("bear", log, n_seeds=3, hidden_sizes=(8,), n_deployed_samples=5)
    learner, units = run.learner, run.learner.replay.units
    state = units.inputs(units.pack_states(log.state)).expand(3, -1, -1)
    with torch.no_grad():
        actor = learner.actor(state)
        options = [(actor.mean + actor.log_std.exp() * z).tanh() for z in even_draws(5, 2)]
        best = torch.stack([learner.critic(state, a).amin(0) for a in options]).argmax(0)
    assert len(best.unique()) > 1
    for i, policy in enumerate(run.policies()):
        expected = torch.stack([options[k][i, row] for row, k in enumerate(best[i])])
        assert policy.act(log.state) == pytest.approx(units.unscale_actions(expected), abs=1e-5)
