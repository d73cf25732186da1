"""Each task against the figure that its authors print, or a closed form."""

import pytest
import torch

from orlbook import mdp, ope, tasks
from orlbook.tasks.collecting import enumerate_episodes

UNIFORM = """3.3 8.8 4.4 5.3 1.5  1.5 3.0 2.3 1.9 0.5  0.1 0.7 0.7 0.4 -0.4
             -1.0 -0.4 -0.4 -0.6 -1.2  -1.9 -1.3 -1.2 -1.4 -2.0"""
OPTIMAL = """22.0 24.4 22.0 19.4 17.5  19.8 22.0 19.8 17.8 16.0  17.8 19.8 17.8 16.0 14.4
             16.0 17.8 16.0 14.4 13.0  14.4 16.0 14.4 13.0 11.7"""


def test_both_gridworld_tables_of_sutton_and_barto():
    grid = tasks.jump_grid()
    uniform = mdp.state_values(grid, grid.uniform_policy(), gamma=0.9)
    optimal = mdp.value_iteration(grid, gamma=0.9).v
    assert [f"{v:.1f}" for v in uniform] == UNIFORM.split()
    assert [f"{v:.1f}" for v in optimal] == OPTIMAL.split()
    assert optimal.max() == pytest.approx(24.419428, abs=1e-6)


def test_the_shortest_cliff_path_has_13_steps():
    assert mdp.policy_iteration(tasks.cliff_walking(), gamma=1).v[36] == pytest.approx(-13)


def test_blackjack():
    value = tasks.blackjack().value()
    assert value == pytest.approx(-0.27726, abs=1e-4)
    assert value == pytest.approx(-0.2772042, abs=1e-7)


def test_the_second_moment_of_the_infinite_variance_example_diverges():
    task = tasks.infinite_variance()
    assert task.value() == pytest.approx(1)
    for horizon in 1, 10, 30:
        log, probs = enumerate_episodes(task.mdp, task.behavior, horizon=horizon)
        x = ope.ordinary_is(ope.importance_weights(log, task.target), gamma=1).per_episode
        assert probs @ x**2 == pytest.approx(0.2 * sum(1.8**k for k in range(horizon)))


def test_the_icu_sepsis_table():
    sepsis = tasks.icu_sepsis()
    icu = sepsis.mdp
    inverted = mdp.MDP(icu.transitions, -icu.mean_rewards, icu.start, icu.terminal)
    rows = [
        (icu.uniform_policy(), 0.780071, 9.45, 0.719095),
        (sepsis.clinicians, 0.781845, 9.22, 0.722158),
        (mdp.policy_iteration(icu, gamma=1).policy, 0.875142, 10.99, 0.793780),
        (mdp.policy_iteration(inverted, gamma=1).policy, 0.632990, 12.32, 0.574466),
    ]
    for policy, survival, length, discounted in rows:
        assert mdp.expected_return(icu, policy, gamma=1) == pytest.approx(survival, abs=1e-6)
        assert mdp.visits(icu, policy).sum() == pytest.approx(length, abs=0.02)
        assert mdp.expected_return(icu, policy, gamma=0.99) == pytest.approx(discounted, abs=1e-6)
    assert sepsis.admissible[:713].sum() == 2238
    assert (sepsis.clinicians[:713] > 0).sum() == 9252


@pytest.mark.parametrize(
    ("target", "logger", "percent", "weighted", "ess"),
    [("bts", "random", 0.455, 0.478, 1640), ("random", "bts", 0.236, 0.233, 340)],
)
def test_open_bandit(target, logger, percent, weighted, ess):
    log = tasks.open_bandit(logger)
    weights = ope.importance_weights(log, tasks.open_bandit_policy(target))
    value = ope.ordinary_is(weights, gamma=1).value
    assert 100 * value == pytest.approx(percent, abs=5e-4)
    assert 100 * ope.weighted_is(weights, gamma=1).value == pytest.approx(weighted, abs=5e-4)
    assert weights.ess() == pytest.approx(ess, abs=0.5)
    if target == "bts":
        assert value / log.reward.mean() == pytest.approx(1.198126, abs=1e-6)


@pytest.mark.parametrize("slip", [0.0, 0.25])
def test_graph_has_its_closed_form(slip):
    m = (2 * 0.2 - 1) * (1 - 2 * slip)
    assert tasks.graph(7, slip=slip).value() == pytest.approx(m * (1 - 0.98**7) / 0.02)
    assert tasks.graph(7, slip=slip, sparse=True).value() == pytest.approx(m * 0.98**6)
    hidden = tasks.graph(7, slip=slip, n_observations=3)
    assert hidden.observation.tolist() == [0] * 7 + [1] * 6 + [2]
    assert hidden.value() == pytest.approx(tasks.graph(7, slip=slip).value())


def test_model_win_and_model_fail(rng):
    assert tasks.model_win(target=0.3).value() == pytest.approx(2 * (1 - 2 * 0.3))
    assert tasks.model_fail().value() == pytest.approx(-0.76)
    assert not tasks.model_fail().collect(10, rng).state.any()


def test_the_gridworld_has_its_holes_where_cobs_has_them():
    world = tasks.gridworld().mdp
    entering = world.rewards.masked_fill(world.transitions == 0, -torch.inf).amax((0, 1)).view(8, 8)
    holes = [[1, 4], [2, 3], [3, 5], [4, 3], [5, 1], [5, 2], [5, 6], [6, 1], [6, 4], [6, 6], [7, 3]]
    cheap = [[1, 2], [2, 6], [3, 1], [3, 7], [4, 6], [5, 4], [7, 5]]
    assert (entering == -0.5).nonzero().tolist() == holes
    assert (entering == -0.005).nonzero().tolist() == cheap
    assert entering[7, 7] == 1
    assert (world.start > 0).sum() == 15
