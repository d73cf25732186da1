"""Pessimism and safe improvement, against exact sums, worked cases and brute force."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from orlbook import InputError, mdp, read_log, shift, tasks, train
from orlbook.shift.safe import spibb_update


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(("n", "greedy_errs"), [(100, 0.2397), (10_000, 0.2387)])
def test_the_best_looking_arm_fails_at_any_size_and_the_lower_bound_does_not(n, greedy_errs):
    pulls, wins = np.array([(k, j) for k in range(1, 61) for j in range(k + 1)]).T
    chances = stats.binom.pmf(pulls, n, 1 / n) * stats.binom.pmf(wins, pulls, 0.5)
    means = tensor(np.column_stack([0.9 + 0 * wins, wins / pulls]))
    bounds = shift.lower_confidence_bounds(means, tensor(np.c_[n - pulls, pulls]), delta=0.1)
    assert chances @ (means[:, 1] > 0.9).numpy() == pytest.approx(greedy_errs, abs=1e-4)
    assert chances @ bounds.argmax(1).numpy() < 1e-30


@pytest.mark.parametrize(
    ("pays", "cloning", "pessimism"), [((0.55, 0.5), 0.0168, 0.1940), ((0.5, 0.55), 0.9832, 0.4605)]
)
def test_cloning_wins_only_if_the_logger_favors_the_best_arm(pays, cloning, pessimism):
    rows = tensor([(k, i, j) for k in range(101) for i in range(k + 1) for j in range(101 - k)])
    counts, wins = torch.stack([rows[:, 0], 100 - rows[:, 0]], 1), rows[:, 1:]
    chances = stats.binom.pmf(rows[:, 0], 100, 0.6) * stats.binom.pmf(wins, counts, pays).prod(1)
    bounds = shift.lower_confidence_bounds(wins / counts, counts, delta=0.1)
    errs = [chances @ (x.argmax(1) != np.argmax(pays)).numpy() for x in (counts, bounds)]
    assert errs == pytest.approx([cloning, pessimism], abs=1e-4)


def pairs_of(world, policy):
    d, found = world.start, []
    for table in policy:
        found.append(d[:, None] * table)
        d = d @ world.state_transitions(table)
    return torch.stack(found)


def test_the_loss_splits_into_three_sums_for_any_tables(rng):
    world, q = tasks.random_mdp(4, 3, rng), tensor(rng.normal(size=(3, 4, 3)))
    rival, ours = (tensor(rng.dirichlet(np.ones(3), (3, 4))) for _ in range(2))
    v = [*(ours * q).sum(-1), 0 * world.start]
    iota = torch.stack([mdp.backup(world, v[t + 1], gamma=1) - q[t] for t in range(3)])
    theirs, own = pairs_of(world, rival), pairs_of(world, ours)
    sums = ((theirs - own) * iota).sum() + (theirs.sum(-1, True) * (rival - ours) * q).sum()
    assert ((theirs - own) * world.mean_rewards).sum().item() == pytest.approx(sums.item())


def test_a_pessimistic_plan_passes_by_an_action_that_was_logged_twice():
    action = np.repeat([0] * 200 + [1] * 2, 2)
    frame = pd.DataFrame({"episode": np.arange(404) // 2, "state": 0, "action": action})
    log = read_log(frame.assign(reward=0.5 + action / 2))
    shape = {"n_states": 1, "n_actions": 2, "horizon": 2}
    plan = shift.pessimistic_value_iteration(log, **shape, delta=0.2)  # so that L = log 80
    np.testing.assert_allclose(plan.q[:, 0], [[0.6860, 0], [0.3953, 0]], atol=1e-4)
    assert (plan.policy[:, 0] @ tensor([0.5, 1])).sum() == 1


def test_a_plan_that_trusts_nothing_takes_the_most_logged_action():
    log = read_log(pd.DataFrame({"state": 0, "action": [0, 1, 1], "reward": [1.0, 0, 0]}))
    plan = shift.pessimistic_value_iteration(log, n_states=1, n_actions=2, horizon=1, delta=0.1)
    assert plan.q.tolist() == [[[0, 0]]] and plan.policy.tolist() == [[[0, 1]]]


def test_without_a_penalty_the_plan_is_the_optimum_of_a_large_log(rng):
    world = tasks.random_mdp(3, 2, rng, stop=0.2)
    log = tasks.collect(world, world.uniform_policy(), 100_000, rng, horizon=3)
    plan = shift.pessimistic_value_iteration(
        log, n_states=4, n_actions=2, horizon=3, delta=0.1, scale=0
    )
    best = mdp.backward_induction(world, gamma=1, horizon=3)
    torch.testing.assert_close(plan.q[1:], best[1:], atol=0.03, rtol=0)


def test_concentrability_is_the_maximum_over_every_deterministic_plan(rng):
    world = tasks.random_mdp(2, 2, rng, stop=0.2)
    logger = tasks.random_policy(world, rng)
    plans = (torch.eye(2).double()[torch.tensor(x).view(3, 3)] for x in product((0, 1), repeat=9))
    worst = max(shift.concentrability(world, logger, plan, horizon=3) for plan in plans)
    assert shift.concentrability(world, logger, horizon=3).item() == pytest.approx(worst.item())
    assert shift.concentrability(world, logger, logger, horizon=3) == 1


def test_a_rare_arm_counts_for_all_policies_and_not_for_the_best():
    world, best, logger = tasks.one_state().mdp, tensor([[1, 0]]), tensor([[0.99, 0.01]])
    assert shift.concentrability(world, logger, best, horizon=1).item() == pytest.approx(100 / 99)
    assert shift.concentrability(world, logger, horizon=1).item() == pytest.approx(100)
    assert shift.concentrability(world, best, logger, horizon=1) == math.inf


def test_small_errors_in_fitted_q_iteration_add_up_within_the_bound():
    world, q = tasks.one_state((1.0, 0.9)).mdp, tensor([[0, 0]])
    for _ in range(300):
        q = mdp.backup(world, q.amax(-1), gamma=0.9) + tensor([-0.06, 0.06])
    c = shift.concentrability(world, world.uniform_policy(), horizon=50)
    loss = 10 - mdp.expected_return(world, mdp.greedy(q), gamma=0.9)
    found = [*q[0].tolist(), loss.item(), 2 * c.sqrt().item() * 0.06 / 0.1**2]
    assert found == pytest.approx([9.58, 9.6, 1, 16.97], abs=1e-3)


def test_spibb_keeps_rare_actions_and_gives_the_rest_to_the_best_common_one():
    q, logger = tensor([0, 1, 2, 5]), tensor([0.2, 0.5, 0.2, 0.1])
    found = spibb_update(q, logger, tensor([3, 50, 20, 2]) < 10)
    assert found.tolist() == pytest.approx([0.2, 0, 0.7, 0.1])
    assert torch.equal(spibb_update(q, logger, q > -1), logger)


def test_spibbs_guarantee_holds_where_it_says_something(rng):
    """Its constant is the paper's. With a short horizon and large counts it promises a gain."""
    # 4 V_max / (1 - gamma) sqrt(2 / N log(2 S A 2^S / delta))
    promising, slack = 0, 4 / 0.9**2 * np.sqrt(2 / 20_000 * np.log(2 * 2 * 2 * 2**2 / 0.05))
    for _ in range(10):
        world = tasks.random_mdp(2, 2, rng, stop=0.4)
        logger = world.uniform_policy()
        log = tasks.collect(world, logger, 150_000, rng)
        log = replace(log, reward=(tensor(rng.random(log.n_steps)) < log.reward).double())
        policy = train("spibb", log, gamma=0.1, min_count=20_000, progress=False)
        policy = policy.probs(torch.arange(3))
        model, _ = shift.empirical_mdp(log, n_states=3, n_actions=2)
        seen, true = (
            mdp.expected_return(x, policy, gamma=0.1) - mdp.expected_return(x, logger, gamma=0.1)
            for x in (model, world)
        )
        promise = seen - slack
        assert true >= promise
        promising += promise > 0
    assert promising >= 3


def test_the_held_out_bound_and_what_retrying_does_to_a_test(rng):
    x = tensor([2] * 400 + [0] * 600)
    assert shift.bernstein_bound(x, cap=2, delta=0.05).item() == pytest.approx(0.6986, abs=1e-4)
    assert shift.bernstein_bound(50 * x.long(), cap=2, delta=0.05) == shift.bernstein_bound(
        x, cap=2, delta=0.05
    )
    useless = tensor(rng.exponential(size=(2000, 20, 50)))
    assert (shift.bernstein_bound(useless, cap=5, delta=0.05) > 1).double().mean() < 0.05
    passes = useless.sum(-1) > stats.gamma.ppf(0.95, 50)
    assert passes.any(1).double().mean().item() == pytest.approx(0.6415, abs=0.035)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: shift.lower_confidence_bounds(x, x, delta=1), "delta"),
        (lambda x: shift.bernstein_bound(-x, cap=1, delta=0.1), "negative"),
        (lambda x: shift.bernstein_bound(x[:1], cap=1, delta=0.1), "two draws"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(tensor([1, 2]))
