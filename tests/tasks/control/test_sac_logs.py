import numpy as np
import pytest
import torch

from orlbook import InputError
from orlbook.tasks.control import dataset, logging_policy, rollouts, sac_loggers
from orlbook.workflows.benchmark_logs import REFERENCES

each_task = pytest.mark.parametrize("task", sac_loggers.TASKS)


@each_task
def test_a_buffers_rows_are_steps_of_the_simulator(task, rng):
    log, env = dataset(task, "sac-medium-replay"), rollouts.make(task).unwrapped
    rows, errors = [*rng.choice(log.n_steps, 200), *log.last[-20:]], []
    for row in rows:
        position, speed = np.split(np.append(0, log.state[row]), 2)
        env.set_state(position, speed)
        after, reward, *_ = env.step(log.action[row].numpy())
        gap = np.append(after - log.next_state[row].numpy(), reward - log.reward[row].item())
        errors.append(np.abs(gap) / np.append(log.state.std(0), log.reward.std()))
    assert np.median(np.max(errors, 1)) < 0.03
    assert log.terminated.any() == (task != "HalfCheetah-v5")
    first, last = (part.mean() for part in log.returns().tensor_split(10)[::9])
    assert last > 5 * abs(first)


@pytest.mark.slow
@each_task
def test_the_medium_policy_earns_about_a_third_of_an_experts_return(task):
    log = dataset(task, "sac-medium", n_steps=10_000, seed=7)
    assert log.n_steps - log.lengths[-1] < 10_000 <= log.n_steps
    assert 0.27 < log.returns().mean() / REFERENCES[task[:-3]][1] < 0.42


def test_the_policys_density_is_that_of_its_draws(rng):
    policy = logging_policy("Hopper-v5", "sac-medium")
    state = dataset("Hopper-v5", "sac-medium-replay").state[-500].expand(100_000, -1)
    action = policy.sample(state, rng)
    low, high = action.quantile(torch.tensor([0.2, 0.8]).double(), 0)
    inside = ((low < action) & (action < high)).all(1)
    volume = (inside / policy.log_prob(state, action).exp()).mean()
    assert volume == pytest.approx((high - low).prod().item(), rel=0.03)


def test_the_bundled_files_are_small_and_damage_is_noticed(monkeypatch):
    assert sum(len(x.read_bytes()) for x in sac_loggers._FOLDER.iterdir()) < 15e6
    monkeypatch.setattr(sac_loggers, "checksum", lambda task: "0")
    with pytest.raises(InputError, match="damaged"):
        dataset("Hopper-v5", "sac-medium-replay")


def test_a_kind_that_a_task_lacks_is_named():
    with pytest.raises(InputError, match="only 'random', 'sac-medium'"):
        dataset("Hopper-v5", "mixed")
    with pytest.raises(InputError, match="not of Pendulum-v1"):
        dataset("Pendulum-v1", "sac-medium")


def test_a_robot_that_falls_has_a_random_log_too():
    log = dataset("Hopper-v5", "random", n_steps=500)
    assert log.first[-1] < 500 <= log.n_steps and log.terminated[log.last].all()
    assert log.action.var() == pytest.approx(1 / 3, rel=0.1)
