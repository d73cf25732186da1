from dataclasses import replace

import numpy as np
import pytest
import torch

from orlbook import InputError, model_based as mb, shift, tasks
from orlbook.mdp import MDP, expected_return, occupancy, policy_iteration


def table(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.fixture(params=range(12))
def case(request):
    """(mdp, model, target, behavior, gamma); half terminate, with errors from slight to gross."""
    rng = np.random.default_rng(request.param)
    mdp, other = (tasks.random_mdp(5, 3, rng, stop=0.1 * (request.param % 2)) for _ in range(2))
    mdp = replace(mdp, rewards=2 * mdp.rewards - 1)
    mix = rng.choice([0.01, 0.3, 1])
    model = replace(mdp, transitions=mdp.transitions.lerp(other.transitions, mix))
    behavior, far = (tasks.random_policy(mdp, rng) for _ in range(2))
    return mdp, model, behavior.lerp(far, rng.choice([0, 0.1, 1])), behavior, rng.uniform(0.3, 0.95)


@pytest.fixture
def fork():
    """One step leads to -1 for ever. The model says +1."""
    mdp = MDP(
        table([[[0, 0, 1]], [[0, 1, 0]], [[0, 0, 1]]]),
        table([[0], [1], [-1]]),
        table([1, 0, 0]),
        torch.zeros(3, dtype=torch.bool),
    )
    return mdp, replace(mdp, transitions=table([[[0, 1, 0]], [[0, 1, 0]], [[0, 0, 1]]]))


def gap(mdp, model, policy, gamma):
    return expected_return(model, policy, gamma=gamma) - expected_return(mdp, policy, gamma=gamma)


def test_both_bounds_hold(case):
    mdp, model, target, behavior, gamma = case
    true_gap = gap(mdp, model, target, gamma)
    assert abs(true_gap) <= mb.simulation_bound(mdp, model, target, gamma=gamma)
    assert abs(true_gap) <= mb.mbpo_bound(mdp, model, target, behavior, gamma=gamma).total


def test_the_simulation_bound_is_attained(fork):
    policy = fork[0].uniform_policy()
    assert gap(*fork, policy, 0.9) == pytest.approx(18)
    assert mb.simulation_bound(*fork, policy, gamma=0.9) == pytest.approx(18)


def test_a_perfect_model_still_pays_for_the_change_of_policy():
    mdp = tasks.one_state().mdp
    bound = mb.mbpo_bound(mdp, mdp, table([[0.6, 0.4]]), table([[0.5, 0.5]]), gamma=0.9)
    terms = bound.model_error, bound.policy_shift, bound.compounding, bound.direct, bound.total
    assert [float(x) for x in terms] == pytest.approx([0, 0.1, 36, 4, 40])


def test_model_error_is_the_worst_step_of_the_behavior_policy():
    moves = table([[[0, 1], [0, 1]], [[0, 1], [0, 1]]])
    mdp = MDP(moves, torch.ones(2, 2).double(), table([1, 0]), torch.zeros(2, dtype=torch.bool))
    model = replace(mdp, transitions=table([[[0, 1], [1, 0]], [[0, 1], [0, 1]]]))
    behavior, target = table([[0.8, 0.2], [1, 0]]), table([[0, 1], [1, 0]])
    assert mb.mbpo_bound(mdp, model, target, behavior, gamma=0.9).model_error == pytest.approx(0.2)


def test_mopo_never_overestimates_and_its_optimum_is_nearly_the_best(case):
    mdp, model, target, _, gamma = case
    error, weight = mb.transition_error(mdp, model), mb.error_weight(mdp, gamma=gamma)
    penalized = mb.mopo_mdp(model, error, weight=weight)
    chosen = policy_iteration(penalized, gamma=gamma).policy
    for policy in target, chosen, policy_iteration(mdp, gamma=gamma).policy:
        assert gap(mdp, penalized, policy, gamma) <= 0
        risk = occupancy(model, policy, gamma=gamma) @ (policy * error).sum(-1) / (1 - gamma)
        rival = expected_return(mdp, policy, gamma=gamma) - 2 * weight * risk
        assert expected_return(mdp, chosen, gamma=gamma) >= rival


@pytest.mark.parametrize(("share", "excess"), [(1, 0), (0.5, 9)])
def test_half_of_mopos_weight_overestimates(share, excess, fork):
    mdp, model = fork
    weight = share * mb.error_weight(mdp, gamma=0.9)
    penalized = mb.mopo_mdp(model, mb.transition_error(mdp, model), weight=weight)
    assert gap(mdp, penalized, mdp.uniform_policy(), 0.9) == pytest.approx(excess, abs=1e-9)


def test_the_count_oracle_covers_the_true_error(rng):
    mdp = tasks.random_mdp(4, 2, rng)
    for n_episodes in 1, 10, 300:
        log = tasks.collect(mdp, mdp.uniform_policy(), n_episodes, rng, horizon=20)
        fitted, _ = shift.empirical_mdp(log, n_states=4, n_actions=2)
        error = mb.transition_error(mdp, replace(mdp, transitions=fitted.transitions))
        oracle = mb.count_error(torch.bincount(2 * log.state + log.action, minlength=8).view(4, 2))
        assert (error <= oracle).all()
    assert oracle.max() < 0.3


def test_the_count_oracle_by_hand():
    expected = [1, 1, (np.log(2 * 3 * 100 * 101 / 0.1) / 200) ** 0.5]
    oracle = mb.count_error(torch.tensor([[0, 1, 100]]), confidence=0.9)
    assert oracle[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_morels_return_lies_within_its_bounds(share, case, rng):
    mdp, model, target, _, gamma = case
    unknown = torch.as_tensor(rng.random(target.shape) < share)
    low, high = mb.morel_bounds(mdp, model, unknown, target, gamma=gamma)
    halting = mb.morel_mdp(model, unknown)
    assert low <= expected_return(halting, torch.cat([target, target[:1]]), gamma=gamma) <= high


def test_halt_is_paid_at_every_step_and_the_lower_bound_is_attained(fork):
    _, good = fork
    unknown, policy = torch.tensor([[False], [True], [False]]), good.uniform_policy()
    halting = mb.morel_mdp(good, unknown)
    assert expected_return(halting, halting.uniform_policy(), gamma=0.9) == pytest.approx(-9)
    bounds = mb.morel_bounds(good, good, unknown, policy, gamma=0.9)
    assert [float(x) for x in bounds] == pytest.approx([-9, 9])
    dearer = mb.morel_mdp(good, unknown, halt_cost=3.0)
    assert expected_return(dearer, halting.uniform_policy(), gamma=0.9) == pytest.approx(-27)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: mb.transition_error(m, replace(m, rewards=m.rewards + 1)), "transitions alone"),
        (lambda m: mb.error_weight(m, gamma=1), "gamma"),
        (lambda m: mb.mopo_mdp(m, torch.zeros(3), weight=1), r"error must be \[3, 1\]"),
        (lambda m: mb.mopo_mdp(m, m.rewards, weight=-1), "weight"),
        (lambda m: mb.morel_mdp(m, m.rewards), "boolean"),
        (lambda m: mb.count_error(m.rewards), "negative"),
        (lambda m: mb.count_error(m.rewards.abs(), confidence=1), "confidence"),
    ],
)
def test_mistakes_are_named(call, message, fork):
    with pytest.raises(InputError, match=message):
        call(fork[0])
