import numpy as np
import pytest
import torch

from orlbook import InputError, mdp, tasks


def test_sampled_episodes_follow_the_mdp(ragged_task, rng):
    task, n = ragged_task, 20_000
    log = task.collect(n, rng)
    returns = log.returns(task.gamma)
    exact = mdp.expected_return(task.mdp, task.behavior, gamma=task.gamma, horizon=task.horizon)
    assert abs(returns.mean() - exact) < 4 * returns.std() / n**0.5
    expected = mdp.state_marginals(task.mdp, task.behavior, horizon=3)[2, :-1]
    assert (log.state[log.t == 2].bincount() / n - expected).abs().max() < 4 * 0.5 / n**0.5


def test_rows_chain_and_each_episode_ends_in_exactly_one_way(ragged_task, rng):
    log = ragged_task.collect(300, rng)
    ends = log.terminated | log.truncated
    assert torch.equal(ends.nonzero()[:, 0], log.last)
    assert not (log.terminated & log.truncated).any()
    assert set(log.t[log.truncated].tolist()) == {ragged_task.horizon - 1}
    assert torch.equal(log.next_state[~ends], log.state[log.t > 0])
    assert torch.equal(log.behavior_prob, ragged_task.behavior[log.state, log.action])


def test_an_action_of_probability_zero_is_never_drawn(rng):
    world = tasks.random_mdp(3, 4, rng)
    policy = world.start.new_tensor([[0, 0.5, 0.5, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    assert tasks.collect(world, policy, 2000, rng, horizon=10).behavior_prob.min() == 0.5


def test_one_seed_gives_one_log(ragged_task):
    first, again, other = (ragged_task.collect(50, np.random.default_rng(s)) for s in (1, 1, 2))
    assert first.to_frame().equals(again.to_frame())
    assert not first.to_frame().equals(other.to_frame())


def test_listed_episodes_give_the_exact_value(episodic):
    log, probs = episodic.task.enumerate()
    assert probs.sum() == pytest.approx(1)
    assert probs @ log.returns(episodic.gamma) == pytest.approx(
        episodic.answers["j_pi_b"].item(), abs=1e-9
    )


def test_endless_episodes_need_a_horizon(rng):
    world = tasks.jump_grid()
    with pytest.raises(InputError, match="never terminates"):
        tasks.collect(world, world.uniform_policy(), 1, rng)
