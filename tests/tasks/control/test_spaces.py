"""Rollouts in simulators whose observations or actions have parts."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import orlbook
from orlbook import InputError
from orlbook.logs import Column, Space
from orlbook.policies import GaussianPolicy, TabularPolicy
from orlbook.tasks import control
from orlbook.tasks.control.rollouts import Stream


class Echo(gymnasium.Env):
    """Three steps in one state. It keeps the actions that it is given."""

    def __init__(self, states, state, actions):
        self.observation_space, self.state, self.action_space, self.taken = (
            states,
            state,
            actions,
            [],
        )

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.state, {}

    def step(self, action):
        assert action in self.action_space
        self.taken.append(action)
        self.t += 1
        return self.state, 1.0, self.t == 3, False, {}


def playing(*rows):
    """A policy that takes these actions in turn."""
    policy, turns = TabularPolicy(np.ones((1, 1))), iter(rows)
    policy.act = lambda states, **_: np.array([next(turns)] * len(states), dtype=object)
    return policy


@pytest.fixture(params=["rollout", "stream"])
def run(request, rng):
    if request.param == "rollout":
        return lambda env, policy: control.rollout(lambda: env, policy, 1, rng)
    return lambda env, policy: Stream(lambda: env, rng).take(policy, 3)


def test_a_policy_trained_on_blackjacks_log_plays_blackjack(rng):
    coin = SimpleNamespace(act=lambda states, **_: rng.integers(2, size=len(states)))
    log = control.rollout("Blackjack-v1", coin, 1000, rng)
    assert log.state.shape[1:] == (3,) and log.state.is_floating_point()
    hit = (log.action == 1) & (log.state[:, 2] == 0)
    assert torch.equal(log.terminated[hit], log.next_state[hit, 0] > 21)
    policy = orlbook.train(
        "cql", log, steps=300, hidden_sizes=(32,), learning_rate=0.01, progress=False
    )
    assert control.rollout("Blackjack-v1", policy, 1000, rng).returns().mean() > -0.25


@pytest.mark.parametrize(
    ("space", "state", "expected"),
    [
        (MultiDiscrete([[3, 3], [3, 3]]), np.array([[0, 1], [2, 0]]), [0.0, 1.0, 2.0, 0.0]),
        (MultiBinary(2), np.array([1, 0], np.int8), [1.0, 0.0]),
        (Tuple([Discrete(20)] * 12), tuple(range(12)), [float(i) for i in range(12)]),
        (
            Dict([("z", Box(0, 1, (2,))), ("a", Tuple([Discrete(9), Dict(k=Discrete(9))]))]),
            {"z": np.array([0.5, 0.25], np.float32), "a": (7, {"k": 8})},
            [7.0, 8.0, 0.5, 0.25],
        ),
        (Dict(cell=Discrete(9)), {"cell": 4}, 4),
    ],
)
def test_observations_are_laid_flat(run, space, state, expected):
    log = run(Echo(space, state, Discrete(2)), playing(0, 1, 0))
    assert repr(log.state.tolist()) == repr(log.next_state.tolist()) == repr([expected] * 3)


@pytest.mark.parametrize(
    ("space", "names", "first"),
    [
        (MultiDiscrete([2, 3], start=[0, -1]), ["action_0", "action_1"], [1, -1]),
        (Tuple([Discrete(2), Discrete(3, start=-1)]), ["action_0", "action_1"], (1, -1)),
        (
            Dict([("move", Discrete(3, start=-1)), ("fire", Discrete(2))]),
            ["fire", "move"],
            {"fire": 1, "move": -1},
        ),
    ],
)
def test_discrete_parts_become_columns(run, space, names, first):
    env, rows = Echo(Discrete(1), 0, space), [[1, -1], [0, 1], [1, -1]]
    log = run(env, playing(*rows))
    np.testing.assert_equal(env.taken[0], first)
    assert log.action.tolist() == [1, 0, 1] and log.action_labels.tolist() == [[0, 1], [1, -1]]
    assert log.action_labels.dtype == object and log.action_space.names == names


def test_a_policy_that_names_its_columns_is_matched_by_them(run):
    env, policy = Echo(Discrete(1), 0, Dict(a=Discrete(9), b=Discrete(9))), playing(*[[1, 2]] * 3)
    policy.action_space = Space((Column("b"), Column("a")), discrete=True)
    assert run(env, policy).action_labels.tolist() == [[2, 1]]
    assert env.taken[0] == {"a": 2, "b": 1}


def test_a_lone_discrete_part_keeps_its_numbers(run):
    log = run(Echo(Discrete(1), 0, Dict(move=Discrete(9))), playing(5, 7, 5))
    assert log.action.tolist() == [5, 7, 5] and log.action_space.names == ["move"]


def test_continuous_parts_are_clipped_to_their_own_bounds(run):
    env = Echo(Discrete(1), 0, Dict(a=Box(0, 1, (2,)), b=Box(-3, 3, (1,))))
    log = run(env, GaussianPolicy(lambda s: torch.tensor([[0.5, 5, -5]]), 0.0))
    assert log.action.tolist() == [[0.5, 1, -3]] * 3 and log.action_bounds is None
    np.testing.assert_equal(env.taken[0], {"a": [0.5, 1], "b": [-3]})


@pytest.mark.parametrize(
    ("states", "actions", "chosen", "cause"),
    [
        (Discrete(1), MultiDiscrete([2, 2]), [0, 2], r"chose \[0, 2\]"),
        (Discrete(1), MultiDiscrete([2, 2]), [0, 0.5], r"chose \[0, 0.5\]"),
        (Discrete(1), MultiDiscrete([2, 2]), [0, "up"], r"chose \[0, 'up'\]"),
        (Discrete(1), MultiBinary(2), [0, 257], r"chose \[0, 257\]"),
        (Discrete(1), MultiDiscrete([2, 2]), 3, r"shape \[\]"),
        (Discrete(1), Tuple([Discrete(2), Box(0, 1)]), [0, 0.5], "takes both"),
        (Dict(mission=Text(5)), Discrete(2), 0, "Text space at 'mission'"),
    ],
)
def test_what_does_not_fit_is_named(run, states, actions, chosen, cause):
    with pytest.raises(InputError, match=cause):
        run(Echo(states, 0, actions), playing(chosen))


def test_a_policy_learns_a_dicts_actions_from_a_table_in_another_order(run):
    """A stream draws its actions, so the policy has to be nearly sure of one."""
    table = pd.DataFrame([(2, 1)] * 99 + [(0, 0)], columns=["move", "fire"])
    table = table.assign(state=0, reward=1.0)
    log = orlbook.read_log(table, columns={"action": ["move", "fire"]}, kinds={"action": "label"})
    policy = orlbook.train("bc", log, steps=50, hidden_sizes=(8,), learning_rate=0.1)
    env = Echo(Discrete(1), 0, Dict(fire=Discrete(2), move=Discrete(3)))
    run(env, policy)
    assert {"fire": 1, "move": 2} in env.taken
