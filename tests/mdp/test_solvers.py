import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError, mdp, tasks

EXACTLY = {"atol": 1e-9, "rtol": 0}


def test_finite_horizon_values_match_rational_arithmetic(episodic):
    task, answers = episodic.task, episodic.answers
    options = {"gamma": task.gamma, "horizon": task.horizon}
    assert_close(mdp.q_values(task.mdp, task.target, **options), answers["q_true"], **EXACTLY)
    assert_close(task.value(), answers["j_pi_e"], **EXACTLY)
    assert_close(
        mdp.expected_return(task.mdp, task.behavior, **options), answers["j_pi_b"], **EXACTLY
    )


def test_discounted_values_and_occupancies_match_rational_arithmetic(discounted):
    task, world, gamma = discounted.task, discounted.mdp, discounted.gamma
    ours = {
        "j_pi_e": task.value(),
        "v_pi_e": mdp.state_values(world, task.target, gamma=gamma),
        "q_pi_e": mdp.q_values(world, task.target, gamma=gamma),
        "d_pi_e": mdp.occupancy(world, task.target, gamma=gamma),
        "d_pi_b": mdp.occupancy(world, task.behavior, gamma=gamma),
        "stationary_b": mdp.stationary_distribution(world, task.behavior),
    }
    assert_close(ours, {name: discounted.answers[name] for name in ours}, **EXACTLY)


def test_one_state_paying_one_is_worth_ten():
    world = tasks.one_state((1.0, 1.0)).mdp
    policy = world.uniform_policy()
    assert mdp.expected_return(world, policy, gamma=0.9) == pytest.approx(10)
    assert mdp.expected_return(world, policy, gamma=0.9, horizon=3) == pytest.approx(2.71)
    assert mdp.occupancy(world, policy, gamma=0.9).tolist() == pytest.approx([1])


@pytest.mark.parametrize(("horizon", "steps"), [(None, 10), (3, 2.71)])
def test_the_return_is_the_mean_reward_under_the_occupancy(ragged_task, horizon, steps):
    world, policy, options = ragged_task.mdp, ragged_task.target, {"gamma": 0.9, "horizon": horizon}
    rewards, value = (
        (policy * world.mean_rewards).sum(-1),
        mdp.expected_return(world, policy, **options),
    )
    assert mdp.occupancy(world, policy, **options).sum() == pytest.approx(1)
    assert_close(steps * mdp.occupancy(world, policy, **options) @ rewards, value)
    assert_close(mdp.visits(world, policy, **options) @ rewards, value)


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_the_three_planners_agree(ragged_task, gamma):
    world = ragged_task.mdp
    best = mdp.policy_iteration(world, gamma=gamma)
    assert_close(mdp.value_iteration(world, gamma=gamma).q, best.q)
    assert_close(mdp.backward_induction(world, gamma=gamma, horizon=400)[0], best.q)
    assert_close(mdp.state_values(world, best.policy, gamma=gamma), best.v)
    assert (best.history.diff(dim=0) >= -1e-12).all()


def test_a_terminal_state_is_worth_zero_whatever_its_rows_hold():
    moves = torch.tensor([[[0.0, 1.0]], [[1.0, 0.0]]], dtype=torch.float64)
    start, terminal = moves.new_tensor([1, 0]), torch.tensor([False, True])
    world = mdp.MDP(moves, moves.new_tensor([[2], [50]]), start, terminal)
    assert mdp.state_values(world, world.uniform_policy(), gamma=1).tolist() == [2, 0]


def test_solvers_say_when_there_is_no_answer(monkeypatch):
    monkeypatch.setattr(mdp.solvers, "_MAX_BACKUPS", 50)
    world = tasks.jump_grid()
    with pytest.raises(InputError, match="never terminates"):
        mdp.state_values(world, world.uniform_policy(), gamma=1)
    with pytest.raises(RuntimeError, match="did not converge"):
        mdp.value_iteration(world, gamma=1)
    with pytest.raises(InputError, match=r"policy\[0\] must be non-negative and sum to 1"):
        mdp.state_values(world, 2 * world.uniform_policy(), gamma=0.9)
    with pytest.raises(InputError, match="gamma"):
        mdp.value_iteration(world, gamma=1.5)
    with pytest.raises(InputError, match="transitions"):
        mdp.MDP(world.transitions / 2, world.rewards, world.start, world.terminal)
