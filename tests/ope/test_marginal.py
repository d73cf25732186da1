from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError, mdp, ope, read_log, tasks

EXACTLY = {"atol": 1e-9, "rtol": 0}
LEARNERS = [ope.sampled_forward, ope.dual_dice, ope.gen_dice]


def test_ratios_match_rational_arithmetic(discounted):
    task, answers, gamma = discounted.task, discounted.answers, discounted.gamma
    omega = ope.state_ratio(task.mdp, task.target, answers["d_pi_b"], gamma=gamma)
    ours = {
        "state_ratio": omega,
        "state_action_ratio": omega[:, None] * task.target / task.behavior,
        "state_ratio_to_stationary_b": ope.state_ratio(
            task.mdp, task.target, answers["stationary_b"], gamma=gamma
        ),
        "cop_td_fixed_point": ope.cop_td_fixed_point(
            task.mdp, task.behavior, task.target, answers["stationary_b"], gamma=gamma
        ),
    }
    assert_close(ours, {name: answers[name] for name in ours}, **EXACTLY)


@pytest.fixture
def two_states():
    """Action a leads to state a, from state 0, and the log is uniform over the four pairs."""
    moves = torch.eye(2, dtype=torch.float64).expand(2, 2, 2)
    world = mdp.MDP(
        moves, moves.new_tensor([[0, 0], [1, 1]]), moves[0, 0], torch.zeros(2, dtype=bool)
    )
    states = pd.Series([0, 1, 1, 0, 0])
    frame = pd.DataFrame({"episode": 0, "state": states[:-1], "action": states.shift(-1)[:-1]})
    frame = frame.assign(next_state=frame.action, reward=frame.state, behavior_prob=0.5)
    return world, moves.new_tensor([[0.25, 0.75]] * 2), read_log(frame)


def test_cop_td_solves_another_equation_unless_the_start_is_nu(two_states):
    world, target, _ = two_states
    behavior, nu = world.uniform_policy(), target.new_tensor([0.5, 0.5])
    occupancy = mdp.occupancy(world, behavior, gamma=0.5)
    assert ope.state_ratio(world, target, occupancy, gamma=0.5).tolist() == pytest.approx(
        [5 / 6, 3 / 2]
    )
    assert ope.state_ratio(world, target, nu, gamma=0.5).tolist() == pytest.approx([5 / 4, 3 / 4])
    fixed_point = ope.cop_td_fixed_point(world, behavior, target, nu, gamma=0.5)
    assert fixed_point.tolist() == pytest.approx([3 / 4, 5 / 4])
    assert_close(ope.state_ratio(replace(world, start=nu), target, nu, gamma=0.5), fixed_point)


def test_the_solved_ratio_is_exact_on_an_exact_log(two_states):
    world, target, log = two_states
    ratios = ope.solve_forward(log, target, gamma=0.5)
    assert ratios.tolist() == pytest.approx([5 / 4 * 1.5, 3 / 4 * 1.5, 3 / 4 * 0.5, 5 / 4 * 0.5])
    assert_close(
        ope.ratio_estimate(log, ratios, gamma=0.5).value,
        mdp.expected_return(world, target, gamma=0.5),
    )


@pytest.mark.parametrize("learner", [*LEARNERS, ope.cop_td])
@pytest.mark.parametrize("hidden", [None, pytest.param((16,), marks=pytest.mark.slow)])
def test_each_learner_reaches_its_own_fixed_point(two_states, rng, learner, hidden):
    _, target, log = two_states
    omega = target.new_tensor([3 / 4, 5 / 4] if learner is ope.cop_td else [5 / 4, 3 / 4])
    steps = 2000 if hidden else 600
    ratios = learner(log, target, rng, gamma=0.5, hidden_sizes=hidden, steps=steps)
    assert_close(ratios.mean(0), omega[log.state] * 2 * target[0, log.action], atol=0.08, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_with_termination_the_ratio_is_not_forced_to_average_one(ragged_task, rng, learner):
    log, target = ragged_task.collect(3000, rng), ragged_task.target
    ratios = learner(log, target, rng, gamma=0.9)
    mass = 0.1 * mdp.visits(ragged_task.mdp, target, gamma=0.9).sum()
    assert mass < 0.6
    assert ratios.mean() == pytest.approx(mass.item(), rel=0.06)
    truth = replace(ragged_task, horizon=None).value()
    assert ope.ratio_estimate(log, ratios, gamma=0.9).value == pytest.approx(truth.item(), rel=0.06)


def test_gendice_finds_the_stationary_ratio_without_a_discount(two_states, rng):
    _, target, log = two_states
    ratios = ope.gen_dice(log, target, rng, gamma=1.0, steps=600).mean(0)
    assert (ratios * log.reward).mean() == pytest.approx(0.75, abs=0.03)
    with pytest.raises(InputError, match="gamma < 1"):
        ope.dual_dice(log, target, rng, gamma=1.0)


def test_stepwise_marginal_is_covers_the_value_where_the_weights_have_collapsed(rng):
    task = tasks.graph(60, behavior=0.4, target=0.8, slip=0.2)
    logs = [task.collect(300, rng) for _ in range(40)]
    estimates = [ope.marginal_is(log, task.target, gamma=task.gamma) for log in logs]
    scores = torch.stack([(e.value - task.value()) / e.std_error for e in estimates])
    assert ope.importance_weights(logs[0], task.target).ess() < 10
    assert 0.65 < scores.square().mean().sqrt() < 1.45


def test_stepwise_marginal_is_on_policy_is_the_mean_return(ragged_task, rng):
    log = ragged_task.collect(100, rng)
    assert_close(
        ope.marginal_is(log, ragged_task.behavior, gamma=0.9).value, log.returns(0.9).mean()
    )


def test_stepwise_marginal_is_is_pdwis_where_no_two_episodes_share_a_state(ragged_task, rng):
    log = ragged_task.collect(40, rng)
    rows = torch.arange(log.n_steps)
    apart = replace(log, state=rows, next_state=(rows + 1).clamp(max=log.n_steps - 1))
    found = ope.marginal_is(apart, ragged_task.target[log.state], gamma=0.9)
    expected = ope.per_decision_wis(ope.importance_weights(log, ragged_task.target), gamma=0.9)
    assert_close(found.value, expected.value)
    assert_close(found.std_error, expected.std_error, rtol=0.1, atol=0)


def test_an_episodes_influence_on_stepwise_marginal_is_is_the_effect_of_one_more(ragged_task, rng):
    log = ragged_task.collect(30, rng)
    many = torch.arange(30).repeat(2000)
    before, after = (
        ope.marginal_is(log.select(chosen), ragged_task.target, gamma=0.9)
        for chosen in (many, torch.cat([many, many[7:8]]))
    )
    effect = len(many) * (after.value - before.value)
    assert_close(effect, before.per_episode[7] - before.value, rtol=0.01, atol=0)
