import gymnasium
import numpy as np
import pytest
import torch

from orlbook import InputError
from orlbook.policies import GaussianPolicy, TabularPolicy
from orlbook.tasks import control
from orlbook.tasks.control import datasets

PENDULUM, CHEETAH = "Pendulum-v1", "HalfCheetah-v5"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORLBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_logged_rows_obey_the_pendulums_equations(rng):
    log = control.rollout(PENDULUM, GaussianPolicy(lambda s: s[:, 1], 2.0), 2, rng, sample=True)
    (cos, sin, speed), torque = log.state.T, log.action[:, 0]
    cost = torch.atan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    close = {"atol": 1e-4, "rtol": 0}
    torch.testing.assert_close(log.reward.float(), -cost, **close)
    next_speed = (speed + 0.05 * (15 * sin + 3 * torque)).clamp(-8, 8)
    torch.testing.assert_close(log.next_state[:, 2], next_speed, **close)
    assert torque.abs().max() == 2
    assert log.truncated.nonzero().flatten().tolist() == [199, 399] and not log.terminated.any()


def test_ragged_episodes_in_several_waves_stay_whole(rng):
    policy = TabularPolicy(np.full((16, 4), 0.25))
    log = control.rollout(
        lambda: gymnasium.make("FrozenLake-v1"), policy, 60, rng, sample=True, max_steps=6
    )
    inner = ~(log.terminated | log.truncated)
    assert log.n_episodes == 60 and log.max_length == 6 and (log.state[log.first] == 0).all()
    assert torch.equal(log.next_state[inner], log.state[inner.roll(1)])
    assert torch.equal(log.terminated, torch.isin(log.next_state, torch.tensor([5, 7, 11, 12, 15])))


def test_policies_are_compared_from_the_same_starts():
    logs = [
        control.rollout(PENDULUM, policy, 3, np.random.default_rng(1), sample=True, max_steps=2)
        for policy in (control.logging_policy(PENDULUM, skill) for skill in ("expert", "random"))
    ]
    assert torch.equal(*(log.state[log.first] for log in logs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "skill", "low", "high"),
    [
        (PENDULUM, "expert", -250, -100),
        (PENDULUM, "medium", -800, -550),
        (PENDULUM, "random", -1450, -1050),
        (CHEETAH, "expert", 5000, 6500),
        (CHEETAH, "medium", 1500, 2000),
    ],
)
def test_logging_policies_earn_what_their_names_say(task, skill, low, high, rng):
    log = control.rollout(task, control.logging_policy(task, skill), 20, rng, sample=True)
    assert low < log.returns().mean() < high
    assert (task, skill) != (CHEETAH, "expert") or log.returns().quantile(0.1) > 4000


def test_mujoco_leaves_nothing_behind(tmp_path, monkeypatch, capfd, rng):
    monkeypatch.chdir(tmp_path)
    control.rollout(CHEETAH, control.logging_policy(CHEETAH, "expert"), 1, rng, max_steps=2)
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_a_mixed_log_deals_episodes_to_its_policies_in_turn():
    log = control.dataset(PENDULUM, "mixed", n_steps=1001)
    ends_at_rest = log.padded(log.reward)[:, -20:].amin(1) > -0.01
    assert ends_at_rest.tolist() == [True, False, False, False, True, False]


def test_a_log_follows_its_seed_and_is_collected_once(cache, monkeypatch):
    first, other = (control.dataset(PENDULUM, "medium", n_steps=200, seed=s) for s in (0, 1))
    assert not torch.equal(first.action, other.action)
    for path in cache.iterdir():
        path.write_bytes(b"damaged")
    assert torch.equal(control.dataset(PENDULUM, "medium", n_steps=200).action, first.action)
    monkeypatch.delattr(datasets, "_dealt")
    assert torch.equal(control.dataset(PENDULUM, "medium", n_steps=200).action, first.action)


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file, not a folder")
    assert control.dataset(PENDULUM, "random", n_steps=200).n_steps == 200


def test_mistakes_are_named(rng):
    policy = control.logging_policy(CHEETAH, "random")
    with pytest.raises(InputError, match="Did you mean 'Pendulum-v1'"):
        control.dataset("Pendulum", "narrow")
    with pytest.raises(InputError, match="narrow, medium, mixed"):
        control.dataset(PENDULUM, "expert")
    with pytest.raises(InputError, match="cannot make 'Nowhere-v0'"):
        control.rollout("Nowhere-v0", policy, 1, rng)
    with pytest.raises(InputError, match=r"shape \[6\]"):
        control.rollout(PENDULUM, policy, 1, rng)


def test_a_simulator_may_be_named_with_the_module_that_registers_it(tmp_path, monkeypatch, rng):
    entry = "gymnasium.envs.classic_control:PendulumEnv"
    code = f"import gymnasium; gymnasium.register('Brief-v0', {entry!r}, max_episode_steps=3)"
    (tmp_path / "own_simulators.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    policy = control.logging_policy(PENDULUM, "random")
    assert control.rollout("own_simulators:Brief-v0", policy, 2, rng).lengths.tolist() == [3, 3]
