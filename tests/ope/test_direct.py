from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError, mdp, ope, policies, read_log, tasks


def counted(log, like):
    moves, paid = torch.zeros_like(like.transitions), torch.zeros_like(like.mean_rewards)
    moves.index_put_((log.state, log.action, log.next_state), torch.ones_like(log.reward), True)
    paid.index_put_((log.state, log.action), log.reward, True)
    moves[like.terminal, :, -1] = 1
    start = log.state[log.first].bincount(minlength=like.n_states).double() / log.n_episodes
    return mdp.MDP(moves / moves.sum(-1, keepdim=True), paid / moves.sum(-1), start, like.terminal)


@pytest.mark.parametrize(("horizon", "steps"), [("episode", 8), ("infinite", None)])
def test_the_fitted_model_is_the_counted_mdp(ragged_task, rng, horizon, steps):
    log, target = ragged_task.collect(400, rng), ragged_task.target
    world, fit = (
        counted(log, ragged_task.mdp),
        ope.fit_model(log, target, gamma=0.9, horizon=horizon),
    )
    assert_close(fit.estimate.value, mdp.expected_return(world, target, gamma=0.9, horizon=steps))
    assert_close(fit.visits.sum(-1), mdp.visits(world, target, gamma=0.9, horizon=steps))
    assert fit.converged


def test_k_iterations_of_fqe_give_the_k_step_value(ragged_task, rng):
    log, target = ragged_task.collect(400, rng), ragged_task.target
    expected = mdp.q_values(counted(log, ragged_task.mdp), target, gamma=0.9, horizon=5).flip(0)
    assert_close(ope.tabular_fqe(log, target, gamma=0.9, n_iterations=5), expected)
    one_hot = torch.eye(18, 15, dtype=torch.float64).view(6, 3, 15)
    assert_close(ope.linear_fqe(log, target, one_hot, gamma=0.9, n_iterations=5), expected)


@pytest.mark.parametrize("gamma", [0.4, 0.9])
def test_linear_fqe_multiplies_an_error_by_twice_gamma(gamma):
    row = {"state": [0], "action": 0, "reward": 1.0, "next_state": 1, "terminated": False}
    phi, only = torch.tensor([[[0.5]], [[1.0]]]).double(), torch.ones(2, 1).double()
    q = ope.linear_fqe(read_log(pd.DataFrame(row)), only, phi, gamma=gamma, n_iterations=8)
    steps = q[:, 0, 0].diff()
    assert (steps[1:] / steps[:-1]).tolist() == pytest.approx([2 * gamma] * 6)


def test_redundant_features_get_a_message(ragged_task, rng):
    features = torch.ones(6, 3, 2, dtype=torch.float64)
    with pytest.raises(InputError, match="singular"):
        ope.linear_fqe(
            ragged_task.collect(20, rng), ragged_task.target, features, gamma=0.9, n_iterations=2
        )


def test_an_unlogged_action_gets_its_states_mean():
    log = read_log(pd.DataFrame({"state": 0, "action": [0, 0, 1], "reward": [1.0, 1, 4]}))
    assert ope.fit_model(log, torch.tensor([[0, 0, 1.0]]), gamma=1).estimate.value == pytest.approx(
        2
    )


def cut_at_random(log, rng):
    frame, limits = log.to_frame(), rng.integers(2, 9, log.n_episodes)
    return read_log(frame[frame.t < limits[frame.episode]].drop(columns="truncated"))


def test_episodes_cut_at_different_times_are_valued_as_delimited(rng):
    task = tasks.one_state((1.0, 1.0), horizon=8)
    log = cut_at_random(task.collect(100, rng), rng)
    assert_close(ope.fit_model(log, task.target, gamma=0.9).estimate.value, log.returns(0.9).mean())


@pytest.mark.parametrize("missing", [["terminated", "truncated"], ["next_state"], ["truncated"]])
def test_the_model_stays_consistent_when_a_log_says_less(ragged_task, rng, missing):
    frame = ragged_task.collect(20_000, rng).to_frame()
    if missing == ["truncated"]:  # the time limit is marked as a termination
        frame["terminated"] |= frame["truncated"]
    estimate = ope.fit_model(
        read_log(frame.drop(columns=missing)), ragged_task.target, gamma=0.9
    ).estimate
    assert abs(estimate.value - ragged_task.value()) < 4 * estimate.std_error


@pytest.mark.parametrize("variant", ["episode", "infinite", "ragged cuts"])
def test_the_models_influence_is_the_derivative_of_its_value(ragged_task, rng, variant):
    base, target = ragged_task.collect(25, rng), ragged_task.target
    base = cut_at_random(base, rng) if variant == "ragged cuts" else base
    horizon = "infinite" if variant == "infinite" else "episode"
    copies = list(range(25)) * 200

    def fit(episodes):
        return ope.fit_model(base.select(episodes), target, gamma=0.9, horizon=horizon).estimate

    whole = fit(copies)
    nudged = torch.stack([fit([*copies, i]).value for i in range(25)])
    influence = whole.per_episode[:25] - whole.value
    assert (5001 * (nudged - whole.value) - influence).norm() < 0.05 * influence.norm()


def test_one_very_long_episode_does_not_set_the_size_of_the_model(rng):
    lengths = np.array([3] * 50 + [50_000])
    frame = pd.DataFrame({"episode": np.repeat(range(51), lengths), "state": 0, "action": 0})
    log, only = read_log(frame.assign(reward=1.0, terminated=False)), torch.ones(1, 1)
    fit = ope.fit_model(log, only, gamma=0.9)
    assert len(fit.q) < 300
    assert_close(fit.estimate.value, log.returns(0.9).mean())
    assert fit.converged
    assert not ope.fit_model(log, only, gamma=1).converged


@pytest.mark.slow
@pytest.mark.parametrize(("horizon", "steps"), [("episode", 8), ("infinite", None)])
def test_neural_fqe_finds_the_value_from_feature_vectors(ragged_task, rng, horizon, steps):
    task = replace(ragged_task, target=mdp.greedy(ragged_task.mdp.mean_rewards))
    log, table = task.collect(2000, rng), task.target.numpy()
    vectors = 100 + 50 * torch.eye(6, dtype=torch.float64)
    log = replace(log, state=vectors[log.state], next_state=vectors[log.next_state])
    fit = ope.neural_fqe(
        *policies.align(log, lambda x: table[x.argmax(1)]), rng, gamma=0.9, horizon=horizon
    )
    truth = replace(task, horizon=steps).value()
    assert abs(fit.estimate.value - truth) < 0.06 * truth < abs(log.returns(0.9).mean() - truth) / 3
    assert fit.converged


def test_neural_fqe_that_is_stopped_early_says_so(rng):
    task = tasks.one_state((1.0, 0.0), horizon=40, behavior=0.2, target=1.0)
    assert not ope.neural_fqe(task.collect(50, rng), task.target, rng, gamma=1, steps=200).converged
