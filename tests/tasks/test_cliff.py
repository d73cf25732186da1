import gymnasium
import numpy as np

from orlbook import tasks


def test_our_cliff_moves_and_pays_as_gymnasiums_does():
    table, ours = gymnasium.make("CliffWalking-v1").unwrapped.P, tasks.cliff_walking()
    for state, action in np.ndindex(37, 4):
        ((_, successor, reward, ends),) = table[state][action]
        assert ours.transitions[state, action, successor] == 1
        assert (ours.mean_rewards[state, action], ours.terminal[successor]) == (reward, ends)
