"""Every user of `transitions` sees the same rows for the same estimand."""

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, linear, ope
from orlbook.dynamics.training import _split
from orlbook.fitting.noise import Noise
from orlbook.learners import NSteps, Run
from orlbook.logs import transitions


def chain(rewards, **columns):
    steps = np.arange(len(rewards))
    frame = pd.DataFrame({"episode": 0, "state": steps, "action": 0, "reward": rewards} | columns)
    return orlbook.read_log(pd.concat([frame, frame.assign(episode=1)]).assign(behavior_prob=1.0))


def start_values(log, gamma):
    size = int(log.next_state.max()) + 1
    target, features = torch.ones(size, 1).double(), torch.eye(size).double()[:, None]
    options = {"gamma": gamma, "n_iterations": 10}
    sample, starts = linear.from_log(log, target, features, np.random.default_rng(0))
    lstd = torch.linalg.solve(
        sample.features.T @ (sample.features - gamma * sample.next_features),
        sample.features.T @ sample.rewards,
    )
    run = Run("cql", log, gamma=gamma).learner.replay
    folded = NSteps(10)(run, 200, Noise(np.random.default_rng(0), log.device))
    whole = folded.reward[folded.rows == 0][0]
    return [
        *orlbook.evaluate(log, target, gamma=gamma).to_frame().value,
        float(ope.tabular_fqe(log, target, **options)[-1, 0, 0]),
        float(ope.linear_fqe(log, target, features, **options)[-1, 0, 0]),
        float(starts[0] @ lstd),
        float(run.offset + run.scale * whole),
    ]


def test_a_flag_before_the_last_row_ends_nothing():
    log = chain([1, 1, 1, 1], terminated=[0, 1, 0, 1])
    assert start_values(log, 0.9) == pytest.approx([3.439] * 11)


def test_the_last_reward_counts_without_flags_or_next_states():
    assert start_values(chain([0, 0, 1]), 0.9) == pytest.approx([0.81] * 11)


@pytest.mark.parametrize(
    ("columns", "estimand", "usable", "stops"),
    [
        ({}, "episode", [1, 1, 0, 1, 1], [0, 0, 0, 0, 1]),
        ({}, "infinite", [1, 1, 0, 1, 0], [0, 0, 0, 0, 0]),
        ({}, "stationary", [1, 1, 1, 1, 1], [0, 0, 1, 0, 1]),
        ({"next_state": 0}, "stationary", [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]),
        ({"terminated": [0, 0, 0, 0, 1]}, "stationary", [1, 1, 0, 1, 1], [0, 0, 0, 0, 1]),
        ({"terminated": [0, 0, 0, 0, 1], "next_state": 0}, "episode", [1] * 5, [0, 0, 0, 0, 1]),
    ],
)
def test_each_estimand_by_hand(columns, estimand, usable, stops):
    rows = {"episode": [0, 0, 0, 1, 1], "state": range(5), "action": 0, "reward": 1}
    found = transitions(orlbook.read_log(pd.DataFrame(rows | columns)), estimand)
    assert (found.usable.tolist(), found.stops.tolist()) == (usable, stops)
    assert bool(found.assumptions) == ("terminated" not in columns)


def random_log(seed, *, vector=False):
    """Each row has its own state and its own reward, so that what a fit used can be read off."""
    rng = np.random.default_rng(seed)
    episode = np.repeat(np.arange(12), rng.integers(1, 5, 12))
    n = len(episode)
    frame = pd.DataFrame(
        {"episode": episode, "state": range(n), "action": 0, "reward": range(1, n + 1)}
    )
    if seed % 2:
        frame["terminated"] = rng.random(n) < 0.4
    if seed % 4 > 1:
        shown = (frame.episode == frame.episode.shift(-1)) | (rng.random(n) < 0.6)
        frame["next_state"] = ((frame.state + 1) % n).where(shown)
    return orlbook.read_log(
        frame.assign(behavior_prob=1), kinds={"state": "number"} if vector else None
    )


@pytest.mark.parametrize("seed", range(16))
def test_the_stationary_rows_are_the_same_for_all(seed, rng):
    log, vectors = random_log(seed), random_log(seed, vector=True)
    found, target = transitions(log, "stationary"), torch.ones(log.n_steps, 1).double()
    used, onward = log.reward[found.usable].tolist(), log.reward[found.bootstraps].tolist()

    first, second = ope.tabular_fqe(log, target, gamma=0.5, n_iterations=2)[..., 0]
    assert first[first > 0].tolist() == used
    torch.testing.assert_close(second, first + 0.5 * found.bootstraps * first[log.next_state])
    sample, _ = linear.from_log(log, target, target[..., None], rng)
    assert sample.rewards.tolist() == used
    assert sample.rewards[sample.next_features[:, 0] > 0].tolist() == onward
    replay = Run("iql", log, hidden_sizes=(2,)).learner.replay
    batch = replay.whole()
    rewards = (replay.scale * batch.reward + replay.offset * (1 - batch.discount)).round()
    assert rewards[0].tolist() == used and rewards[batch.discount > 0].tolist() == onward
    assert sorted(log.reward[torch.cat(_split(vectors, rng))].tolist()) == used


@pytest.mark.parametrize("seed", range(16))
def test_the_infinite_rows_are_the_same_for_all(seed, rng):
    log = random_log(seed)
    found, target = transitions(log, "infinite"), torch.ones(log.n_steps, 1).double()
    options = {"gamma": 0.5, "steps": 1, "n_fits": 1}
    for learn in ope.dual_dice, ope.gen_dice:
        assert torch.equal(learn(log, target, rng, **options)[0] != 0, found.usable)
    assert not ope.solve_forward(log, target, gamma=0.5)[~found.usable].any()
    q = ope.fit_model(log, target, gamma=0.5, horizon="infinite").q[:, 0]
    expected = log.reward + 0.5 * found.bootstraps * q[log.next_state]
    torch.testing.assert_close(q, expected)


def test_what_is_allowed_next_must_be_known_to_bootstrap():
    rows = {"episode": [0, 0, 1, 1], "state": [0, 1, 0, 1], "next_state": [1, 0, 1, 1], "reward": 1}
    frame = pd.DataFrame(rows | {"action": ["a", "b", "a", "a"], "allowed_b": [1, 1, 1, 0]})
    frame["terminated"] = False
    found = transitions(orlbook.read_log(frame), "stationary")
    assert found.usable.tolist() == [1, 1, 1, 0] and "next_allowed_b" in found.assumptions[0]
    assert transitions(orlbook.read_log(frame.assign(next_allowed_b=1)), "stationary").usable.all()
    with pytest.raises(InputError, match="each has one row"):
        transitions(orlbook.read_log(frame.drop(columns="episode")), "stationary")
