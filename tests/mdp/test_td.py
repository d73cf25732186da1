from dataclasses import replace

import torch
from torch.testing import assert_close

from orlbook import mdp, tasks


def test_q_learning_finds_the_edge_while_sarsa_earns_more(rng):
    cliff, options = tasks.cliff_walking(), {"gamma": 1.0, "n_episodes": 300, "n_runs": 10}
    on, off = mdp.sarsa(cliff, rng, **options), mdp.q_learning(cliff, rng, **options)
    for q in off.q:
        assert mdp.expected_return(cliff, mdp.greedy(q), gamma=1, horizon=50) == -13
    assert on.returns[:, 150:].mean() > off.returns[:, 150:].mean() + 10
    assert not torch.equal(on.returns[0], on.returns[1])


def test_each_learner_settles_on_its_own_bellman_equation_despite_truncation(rng):
    world = tasks.one_state((1.0, 0.0)).mdp
    options = {"gamma": 0.5, "epsilon": 1.0, "n_episodes": 150, "max_steps": 4, "n_runs": 200}
    on = mdp.sarsa(world, rng, step_size=0.1, **options).q.mean(0)
    off = mdp.q_learning(world, rng, step_size=0.1, **options).q.mean(0)
    assert_close(on, mdp.q_values(world, world.uniform_policy(), gamma=0.5), atol=0.03, rtol=0)
    assert_close(off, mdp.value_iteration(world, gamma=0.5).q, atol=1e-4, rtol=0)


def test_offline_q_learning_never_corrects_an_unlogged_action(rng):
    task = tasks.one_state((-1.0, -5.0), horizon=5)
    options = {"n_states": 1, "n_actions": 2, "gamma": 0.5, "n_updates": 300}
    broad = mdp.offline_q_learning(task.collect(20, rng), rng, **options)
    narrow_log = replace(task, behavior=task.behavior.new_tensor([[1, 0]])).collect(20, rng)
    assert_close(broad[0], mdp.value_iteration(task.mdp, gamma=0.5).q)
    assert mdp.offline_q_learning(narrow_log, rng, **options).flatten().tolist() == [-1, 0]
