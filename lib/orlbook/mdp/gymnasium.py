"""Gymnasium's discrete environments as MDPs."""

from typing import Any

import numpy as np
import torch

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_table
from orlbook.mdp.mdp import MDP


def from_gymnasium(env: Any) -> MDP:
    """The MDP of an environment with a transition table `P`, such as FrozenLake or Taxi.

    States keep their numbers, and the time limit is left out. Gymnasium ends episodes on
    transitions rather than in states, so a state that only sometimes ends one gains a terminal
    copy, numbered after the others. Outcomes that share a next state pay their mean reward.

    Args:
        env: A Gymnasium environment. Its wrappers are ignored.

    Returns:
        An MDP with [S, A, S] rewards, in float64 on the CPU.

    Raises:
        InputError: The environment lacks `P` or `initial_state_distrib`, they do not make a valid
            `MDP`, or the transitions would take more than 50 million entries.
    """
    env = env.unwrapped
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise InputError("env must have a transition table `P` and `initial_state_distrib`")
    start, n_actions = np.asarray(env.initial_state_distrib, float), len(env.P[0])
    live, ending = _reachable(env.P, start)
    copies = {state: len(start) + i for i, state in enumerate(sorted(live & ending))}
    n_states = len(start) + len(copies)
    check_table("env", n_states * n_actions * n_states)

    transitions, paid = np.zeros((2, n_states, n_actions, n_states))
    for state, action in np.ndindex(len(start), n_actions):
        for prob, successor, reward, ends in env.P[state][action]:
            successor = copies.get(successor, successor) if ends else successor
            transitions[state, action, successor] += prob
            paid[state, action, successor] += prob * reward
    for copy in copies.values():
        transitions[copy, :, copy] = 1
    rewards = np.divide(paid, transitions, out=paid, where=transitions > 0)
    terminal = np.isin(np.arange(n_states), [*(ending - live), *copies.values()])
    start = np.pad(start, (0, len(copies)))
    return MDP(*(torch.as_tensor(x) for x in (transitions, rewards, start, terminal)))


def _reachable(table: Any, start: np.ndarray) -> tuple[set[int], set[int]]:
    """The states in which an episode can go on, and those in which one can end."""
    live, ending = set(np.flatnonzero(start).tolist()), set()
    frontier = list(live)
    while frontier:
        for outcomes in table[frontier.pop()].values():
            for prob, successor, _, ends in outcomes:
                if prob and ends:
                    ending.add(successor)
                elif prob and successor not in live:
                    live.add(successor)
                    frontier.append(successor)
    return live, ending
