from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from orlbook import InputError, ope, read_log, tasks
from orlbook.ope.diagnostics.markov import history_effect
from orlbook.ope.diagnostics.variance import tail_index, variance_count
from orlbook.ope.importance import lower_bound


def bandit(rewards, **columns):
    return read_log(pd.DataFrame({"action": 0, "reward": rewards, **columns}))


def interval(log, rng, **options):
    return ope.Bootstrap(log, rng, **options).interval(ope.Estimate.of_mean(log.returns()))


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_on_normal_data_the_interval_is_students(rng, n, confidence):
    x = rng.normal(-3, 2, n)
    expected = stats.t.interval(confidence, n - 1, x.mean(), stats.sem(x))
    assert interval(bandit(x), rng, confidence=confidence) == pytest.approx(
        expected, abs=0.2 * stats.sem(x)
    )


def test_on_skewed_data_it_covers_where_the_normal_interval_does_not(rng):
    samples, mean = rng.lognormal(0, 1.3, (2000, 40)), np.exp(1.3**2 / 2)
    bootstrap = ope.Bootstrap(bandit(samples[0]), rng)
    ours = np.array([bootstrap.interval(ope.Estimate.of_mean(torch.tensor(x))) for x in samples])
    normal = np.abs(samples.mean(1) - mean) < 1.96 * stats.sem(samples, axis=1)
    assert ((ours[:, 0] < mean) & (mean < ours[:, 1])).mean() > 0.9 > 0.87 > normal.mean()


def test_copies_within_a_group_add_no_information(rng):
    x = rng.normal(size=50)
    copies = bandit(x.repeat(25))
    grouped = replace(copies, group=torch.arange(50).repeat_interleave(25))
    single, naive, right = (np.ptp(interval(log, rng)) for log in (bandit(x), copies, grouped))
    assert right == pytest.approx(single, rel=0.08)
    assert naive == pytest.approx(single / 5, rel=0.12)


def test_one_episode_has_no_interval(rng):
    assert interval(bandit([1.0]), rng) is None


def test_the_lower_bound_holds_under_infinite_variance_and_is_not_empty(rng):
    task = tasks.infinite_variance()
    weights = [ope.importance_weights(task.collect(2000, rng), task.target) for _ in range(60)]
    bounds = np.array([lower_bound(w, rng, gamma=1, reward_range=(0, 1)) for w in weights])
    assert (bounds > 1).mean() <= 0.05
    assert np.median(bounds) > 0.2


def test_the_lower_bound_holds_for_negative_rewards_and_ragged_episodes(ragged_task, rng):
    world = replace(ragged_task.mdp, rewards=ragged_task.mdp.rewards - 1, reward_noise=0)
    task = replace(ragged_task, mdp=world)

    def gap(n):
        weights = ope.importance_weights(task.collect(n, rng), task.target)
        return float(task.value()) - lower_bound(weights, rng, gamma=0.9, reward_range=(-1, 0))

    small = np.array([gap(100) for _ in range(100)])
    assert (small < 0).mean() <= 0.05
    assert 0 < gap(50_000) < small.mean() / 5


def test_a_false_reward_range_is_refused(rng):
    weights = ope.importance_weights(bandit([0.0, 2], behavior_prob=1, target_prob=1))
    with pytest.raises(InputError, match="run from 0 to 2"):
        lower_bound(weights, rng, gamma=1, reward_range=(0, 1))


@pytest.mark.parametrize("k", [0.25, 0.8])
def test_the_tail_index_of_pareto_weights(rng, k):
    log = bandit(np.zeros(40_000), behavior_prob=rng.random(40_000) ** k, target_prob=1)
    assert tail_index(ope.importance_weights(log)) == pytest.approx(k, rel=0.15)


def test_the_variance_count_is_the_number_of_rare_events():
    log = bandit([1.0] * 6 + [0.0] * 10_000)
    assert variance_count(log, ope.Estimate.of_mean(log.reward)) == pytest.approx(6, abs=0.02)


def test_a_hidden_state_shows_as_an_effect_of_history(ragged_task, rng):
    def effect(task):
        v = torch.as_tensor(rng.random(len(task.target)))
        return history_effect(task.collect(2000, rng), v, 3, gamma=0.9, horizon="episode")

    assert effect(ragged_task) < 4 < effect(tasks.model_fail())
