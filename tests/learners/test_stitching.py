"""Imitation, one step and many, on logs whose exact answers are known."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, load_policy, read_log, tasks
from orlbook.learners import Run, fine_tune
from orlbook.tasks.collecting import enumerate_episodes
from orlbook.tasks.control import rollout

FAST = {"hidden_sizes": (32,), "learning_rate": 3e-3, "polyak": 0.1, "gamma": 1, "progress": False}
PAYS = {("start", "left"): 4, ("start", "right"): 0, ("start", "quit"): 7}
PAYS |= {("middle", "left"): 0, ("middle", "right"): 4}


def travelers(*habits):
    rows = [
        (i, state, action, float(PAYS[state, action]), action == "quit" or state == "middle")
        for i, action in enumerate(habits)
        for state in ["start", "middle"][: 1 + (action != "quit")]
    ]
    return pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "terminated"])


def earned(policy, *, sample=False, n=1, **asked):
    episode, total = policy.start_episode(**asked), 0
    for state in "start", "middle":
        options = (
            {"allowed": {"quit": False}}
            if state == "middle" and "quit" in policy.action_labels
            else {}
        )
        actions = episode.act([state] * n, sample=sample, seed=len(state), **options)
        rewards = [PAYS[state, action] for action in actions]
        episode.observe(rewards, done=actions == "quit")
        total += sum(rewards)
        if not (n := int((actions != "quit").sum())):
            break
    return total


@cache
def transformer():
    return orlbook.train("dt", travelers("left", "right", "quit"), steps=300, **FAST)


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected"),
    [("filtered_bc", {"top_share": 0.3}, 7), ("one_step", {}, 7), ("bcq", {}, 8)],
)
def test_only_q_learning_joins_the_two_roads(algorithm, settings, expected):
    policy = orlbook.train(
        algorithm, travelers("left", "right", "quit"), steps=600, **FAST | settings
    )
    assert earned(policy) == expected


def test_cloning_earns_the_logs_mean():
    policy = orlbook.train("bc", travelers("left", "right", "quit"), steps=600, **FAST)
    assert earned(policy, sample=True, n=4000) / 4000 == pytest.approx(5, abs=0.2)


def test_one_step_values_the_logger_and_stitches_when_that_is_enough():
    run = Run(
        "one_step",
        read_log(travelers("left", "right", "quit")),
        hidden_sizes=(32,),
        gamma=1,
        polyak=0.1,
    )
    run.train(800, progress=False)
    replay = run.learner.replay
    rows = replay.whole()
    q = replay.offset + replay.scale * run.learner.critic(rows.state, rows.action).flatten()
    assert q.tolist() == pytest.approx([6, 0, 2, 4, 7], abs=0.25)
    assert earned(orlbook.train("one_step", travelers("left", "right"), steps=600, **FAST)) == 8


def test_the_transformer_delivers_what_its_log_did_even_after_saving(tmp_path):
    transformer().save(tmp_path)
    for policy in transformer(), load_policy(tmp_path):
        assert [earned(policy, target_return=x) for x in (4, 7, None)] == [4, 7, 7]
        assert earned(policy, n=3, target_return=[4, 7, 4]) == 15


def test_conditioning_takes_luck_for_skill():
    rewards = [1] * 10 + [5] + [1] * 4 + [-3] * 5
    frame = pd.DataFrame({"state": 0, "action": ["safe"] * 10 + ["gamble"] * 10, "reward": rewards})
    policy = orlbook.train("dt", frame, steps=800, batch_size=2048, **FAST)

    def value(asked):
        actions = policy.start_episode(target_return=asked).act([0] * 5000, sample=True, seed=0)
        return 1 - 1.6 * Counter(actions)["gamble"] / 5000

    assert [value(5), value(1)] == pytest.approx([-0.6, 19 / 35], abs=0.06)
    assert orlbook.train("filtered_bc", frame, steps=50, top_share=0.05, **FAST).act([0]) == [
        "gamble"
    ]
    assert orlbook.train("bcq", frame, steps=300, **FAST).act([0]) == ["safe"]


def test_conditioning_misses_by_no_more_than_its_bound(rng):
    """Each step is off its fixed course with probability epsilon. Everything is enumerated."""
    telling = 0
    for _ in range(30):
        epsilon, fixed = 10 ** rng.uniform(-4, -2), rng.integers(3, size=(3, 2))
        moves = torch.as_tensor((1 - epsilon) * np.eye(3)[fixed] + epsilon / 3)
        rewards, start = (
            torch.as_tensor(rng.integers(2, size=(3, 2, 3)) * 1.0),
            moves.new_tensor([1, 0, 0]),
        )
        world = orlbook.mdp.MDP(moves, rewards, start, start < 0)
        log, chances = enumerate_episodes(
            world, tasks.random_policy(world, rng, concentration=5), horizon=3
        )
        to_go = log.reward.view(-1, 3).flip(1).cumsum(1).flip(1).flatten().long()
        seen = chances.new_zeros(3, 3, 7, 2).index_put(
            (log.t, log.state, to_go, log.action), chances[log.episode], accumulate=True
        )
        policy = torch.nn.functional.normalize(seen, p=1, dim=-1)  # where it is undefined, nothing
        asked = int(log.returns()[chances > 0.01].max())
        left = asked - (log.reward.view(-1, 3).cumsum(1).flatten() - log.reward).long()
        probs = policy[log.t, log.state, left, log.action] / log.behavior_prob
        value = (chances[:, None] * probs.view(-1, 3).cumprod(1) * log.reward.view(-1, 3)).sum()
        limit = epsilon * (1 / chances[log.returns() == asked].sum() + 2) * 3**2
        assert asked - value <= limit
        telling += asked - value > 0 and limit < 0.5
    assert telling > 10


def windows(learner, rows, real):
    batch = learner.replay.at(rows)
    return replace(batch, extra=batch.extra | {"real": real})


@pytest.mark.parametrize("discrete", [True, False])
def test_an_episode_shows_the_transformer_what_training_did(discrete, noise_frame):
    """The loss on whole episodes equals that of acting through them, made to take their actions."""
    frame = noise_frame(discrete=discrete)
    run = Run("dt", read_log(frame), hidden_sizes=(8, 8), context=5)
    run.train(20, progress=False)
    learner, rows = run.learner, torch.arange(100).view(1, 20, 5)
    loss = learner.transformer_loss(windows(learner, rows, rows >= 0)).mean()
    policy, logs = run.policies()[0], []
    episode = policy.start_episode(target_return=frame.groupby("episode").reward.sum())
    twin = episode._act.__self__
    for t in range(5):
        step = frame[t::5]
        states, taken = (
            step[["state_0", "state_1"]].to_numpy(),
            step.filter(like="action").to_numpy(),
        )
        (said,) = twin._outputs(twin._inputs(torch.tensor(states)))
        logs.append(said.log_prob(learner.replay.at(rows[..., t]).action))
        episode._remember(
            taken[:, 0] if discrete else taken.copy(),
            step.reward.to_numpy(copy=True),
            np.ones(20, bool),
        )
    assert -torch.stack(logs).mean().item() == pytest.approx(loss.item(), rel=1e-4)


def test_padding_before_an_episodes_start_is_never_seen(noise_frame):
    run = Run("dt", read_log(noise_frame()), hidden_sizes=(8,), context=4)
    run.train(5, progress=False)
    learner = run.learner
    rows, real = torch.tensor([[[5, 5, 5, 6]]]), torch.tensor([[[False, False, True, True]]])
    padded = learner.transformer_loss(windows(learner, rows, real))
    bare = learner.transformer_loss(windows(learner, rows[..., 2:], real[..., 2:]))
    torch.testing.assert_close(padded[..., 2:], bare)


def test_what_cannot_use_a_memory_says_so(tmp_path, rng):
    policy, log = transformer(), travelers(*["left", "right", "quit"] * 8)
    refusals = {
        "start_episode": lambda: policy.act(["start"]),
        "cannot be exported": lambda: policy.export(tmp_path / "policy.onnx"),
        "cannot be evaluated": lambda: orlbook.evaluate(log, policy, gamma=1),
        "the baseline: .* cannot be evaluated": lambda: orlbook.evaluate(
            log, "always:left", baseline=policy, gamma=1
        ),
        "cannot be evaluated on a log": lambda: orlbook.train("dt", log, held_out=log),
        "cannot test it": lambda: orlbook.improve(log, candidates=["dt"], gamma=1),
        "fine-tuned": lambda: fine_tune(Run("dt", read_log(log)), "CartPole-v1", 1, rng),
        "takes no target": lambda: orlbook.always("left").start_episode(target_return=1),
        "finite number": lambda: policy.start_episode(target_return=np.nan),
        r"got 1e\+300": lambda: policy.start_episode(target_return=1e300),
        "starts must be": lambda: tasks.maze().walk(policy, [1.0]),
        "2 episodes are going on": lambda: policy.start_episode(target_return=[1, 2]).act(
            ["start"]
        ),
        "call act first": lambda: policy.start_episode().observe(1),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
    episode = policy.start_episode()
    episode.act("start")
    for message, call in (
        ("observe", lambda: episode.act("middle")),
        ("finite", lambda: episode.observe([1, 2])),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_episodes_side_by_side_keep_their_own_memories(rng):
    columns = [*(f"state_{i}" for i in range(4)), "reward"]
    frame = pd.DataFrame(rng.normal(0, 0.05, (200, 5)), columns=columns)
    frame = frame.assign(episode=np.arange(200) // 20, action=rng.integers(2, size=200), reward=1.0)
    policy = orlbook.train("dt", frame, steps=30, **FAST)
    log = rollout("CartPole-v1", policy, 8, rng, target_return=15)
    assert len(log.lengths.unique()) > 1
    for rows in torch.arange(log.n_steps).split(log.lengths.tolist()):
        alone = policy.start_episode(target_return=15)
        for row in rows:
            assert alone.act(log.state[row].numpy()) == log.action[row]
            alone.observe(log.reward[row].item())


def test_no_trip_in_the_maze_goes_from_the_start_to_the_goal(rng):
    maze = tasks.maze()
    log = maze.trips(3000, rng)
    assert maze.distances[maze.start, maze.goal] == 16 and log.max_length == 6
    assert torch.equal(maze.distances[log.state[log.first], log.next_state[log.last]], log.lengths)
    best = orlbook.mdp.value_iteration(maze.mdp, gamma=0.9).policy
    assert maze.walk(orlbook.policies.TabularPolicy(best), [0]).lengths.tolist() == [16]
    with pytest.raises(InputError, match="open cell"):
        tasks.maze(goal=(0, 3))
