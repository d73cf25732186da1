from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from torch.testing import assert_close

from orlbook import InputError, mdp, tasks


def test_gymnasiums_cliff_is_ours():
    theirs, ours = mdp.from_gymnasium(gymnasium.make("CliffWalking-v1")), tasks.cliff_walking()
    assert_close(*(mdp.policy_iteration(world, gamma=1).q[:37] for world in (theirs, ours)))


def test_the_planned_value_of_frozen_lake_is_what_the_simulator_pays():
    env = gymnasium.make("FrozenLake-v1").unwrapped
    best = mdp.policy_iteration(mdp.from_gymnasium(env), gamma=1)
    assert best.v[0] == pytest.approx(14 / 17)
    actions, wins = best.policy.argmax(-1).tolist(), []
    for episode in range(400):
        (state, _), done = env.reset(seed=episode), False
        while not done:
            state, reward, done, *_ = env.step(actions[state])
        wins.append(reward)
    assert np.mean(wins) == pytest.approx(14 / 17, abs=4 * np.std(wins) / 20)


def test_a_state_that_only_sometimes_ends_the_episode_gains_a_terminal_copy():
    table = {0: {0: [(0.75, 0, 1.0, False), (0.25, 0, 3.0, True)]}}
    env = SimpleNamespace(unwrapped=SimpleNamespace(P=table, initial_state_distrib=[1.0]))
    world = mdp.from_gymnasium(env)
    assert world.terminal.tolist() == [False, True]
    assert mdp.expected_return(world, world.uniform_policy(), gamma=1) == pytest.approx(3 + 3)


def test_an_environment_without_a_table_is_refused():
    with pytest.raises(InputError, match="transition table"):
        mdp.from_gymnasium(gymnasium.make("CartPole-v1"))
