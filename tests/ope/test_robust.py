"""The marginal sensitivity model's exact bounds, against linear programs and worked tables."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize

from orlbook import InputError, ope, tasks
from orlbook.mdp import MDP
from orlbook.ope.robust import robust_value, shortfall

ALWAYS = torch.tensor([[0.0, 1.0]] * 3, dtype=torch.float64)


def least(y, probs, e, odds):
    """Over P(Y = y, another action), which the odds hold near P(Y = y, this one)."""
    limits = np.outer(probs * (1 - e), [1 / odds, odds])
    return (
        e * probs @ y + optimize.linprog(y, A_eq=[np.ones(len(y))], b_eq=[1 - e], bounds=limits).fun
    )


def shown(problem):
    """The MDP and the logger that the log cannot be told from."""
    log, chances = replace(problem, horizon=2).enumerate()
    n, where = int(problem.observation.max()) + 1, (log.state, log.action, log.next_state)
    joint = chances.new_zeros(n, 2, n).index_put(where, chances[log.episode], accumulate=True)
    rewards = torch.zeros_like(joint).index_put(where, log.reward)
    start, pairs = torch.eye(n).double()[0], joint.sum(-1)
    return MDP(joint / pairs[..., None], rewards, start, start < 0), pairs / pairs.sum(1, True)


def test_the_sharp_bound_is_a_linear_programs_value_and_any_quantile_is_valid(rng):
    for _ in range(100):
        y, probs = rng.integers(5, size=6) * 1.0, rng.dirichlet(np.ones(6))
        e, odds, tensors = rng.random(), rng.uniform(1, 8), map(torch.tensor, (y, probs))
        best = least(y, probs, e, odds)
        assert ope.worst_mean(*tensors, e, odds=odds).item() == pytest.approx(best, abs=1e-7)
        d = shortfall(torch.tensor(y), torch.arange(-1, 6, 0.5)[:, None], odds).numpy()
        assert ((y - (1 - e) * d) @ probs).max() == pytest.approx(best, abs=1e-7)


def test_the_operator_is_a_linear_program_at_each_pair_and_step(rng):
    for _ in range(5):
        world = tasks.random_mdp(3, 2, rng, stop=0.2)
        world = replace(world, rewards=torch.tensor(rng.normal(size=(4, 2, 4))))
        logger, target = (tasks.random_policy(world, rng) for _ in range(2))
        r, p, e, v = world.rewards.numpy(), world.transitions.numpy(), logger.numpy(), np.zeros(4)
        for _ in range(3):
            q = [
                [least(r[s, a] + 0.9 * v, p[s, a], e[s, a], 2.5) for a in (0, 1)] for s in range(3)
            ]
            v = np.append((target[:3].numpy() * q).sum(1), 0)
        found, _ = robust_value(world, logger, target, odds=2.5, gamma=0.9, horizon=3)
        assert found.item() == pytest.approx(world.start.numpy() @ v, abs=1e-7)


@pytest.mark.parametrize(
    ("odds", "expected"),
    [
        (1, [0.66, 0.66, 1.386, 1.386]),
        (1.5, [0.575, 43 / 60, 1.221875, 215 / 144]),
        (2, [0.495, 0.745, 1.061775, 1.545875]),
        (4, [0.4125, 0.7875, 0.85078125, 1.62421875]),
    ],
)
def test_the_fresh_coins_bounds(odds, expected):
    parts = *shown(tasks.fresh_coin()), ALWAYS[:2]
    found = [x.item() for h in (1, 2) for x in robust_value(*parts, odds=odds, gamma=1, horizon=h)]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("horizon", "logged", "truth", "breakdown"), [(1, 0.5, 0.45, 33 / 17), (2, 1.05, 0.945, 2.0616)]
)
def test_true_probabilities_find_the_truth_and_the_gain_breaks_down(
    horizon, logged, truth, breakdown
):
    coin = tasks.fresh_coin(horizon)
    log, chances = coin.enumerate(probs=True)
    weights = ope.importance_weights(log, ALWAYS)
    wrong = ope.table_values(log, ALWAYS, torch.full_like(ALWAYS, 0.66))
    estimates = ope.ordinary_is(weights, gamma=1), ope.doubly_robust(weights, wrong, gamma=1)
    found = [coin.value(ALWAYS), *(chances @ x.per_episode for x in estimates)]
    assert [x.item() for x in found] == pytest.approx([truth] * 3)
    assert (chances @ log.returns()).item() == pytest.approx(logged)

    def gain(odds):
        return (
            robust_value(*shown(coin), ALWAYS[:2], odds=odds, gamma=1, horizon=horizon)[0] - logged
        )

    assert optimize.brentq(lambda x: gain(x).item(), 1, 4) == pytest.approx(breakdown, abs=1e-4)


@pytest.mark.parametrize(
    ("e", "q", "kappa", "expected"),
    [
        (0.5, 0, 0.33, 0.495),
        (0.3, 0, 0.33, 0.495),
        (0.5, 0, 0, 0.495),
        (0.3, 0, 0, 0.715),
        (0.5, 1, 0.32, 0.49),
    ],
)
def test_the_estimator_is_valid_if_either_model_is_right(e, q, kappa, expected):
    log, chances = tasks.fresh_coin().enumerate()
    z, y = log.action, log.reward
    h = y - shortfall(y, torch.tensor(q), 2)
    assert (
        chances @ (z * y + (1 - z) * kappa + z * (h - kappa) * (1 - e) / e)
    ).item() == pytest.approx(expected)


def test_odds_below_one_are_refused():
    with pytest.raises(InputError, match="at least 1"):
        ope.worst_mean(ALWAYS, ALWAYS, 0.5, odds=0.5)
