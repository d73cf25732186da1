from dataclasses import replace

import numpy as np
import pytest
import torch

from orlbook import InputError, model_based as mb, tasks
from orlbook.dynamics import training
from orlbook.dynamics.ensemble import Prediction
from orlbook.policies import GaussianPolicy

pytestmark = pytest.mark.slow


def constant(action):
    return GaussianPolicy(lambda state: torch.full_like(state[:, :1], action), 0.0)


def test_the_measures_of_uncertainty_by_hand():
    mean = torch.tensor([[[0.0, 0.0]], [[6.0, 8.0]]])
    std = torch.tensor([[[3.0, 4.0]], [[5.0, 12.0]]])
    prediction = Prediction(mean, std.log(), torch.zeros(2, 1))
    values = [prediction.uncertainty(x).item() for x in ("max_std", "disagreement", "total_std")]
    assert values == pytest.approx([13, 10, ((25 + 169) / 2 + 25) ** 0.5])
    with pytest.raises(InputError, match="Did you mean 'max_std'"):
        prediction.uncertainty("maxstd")


def test_it_learns_the_mean_the_noise_and_the_reward(model, rng):
    state = torch.tensor([[0.5, -0.5]]).expand(4000, -1)
    reward, next_state, ends = model.step(state, torch.full((4000, 1), 0.3), rng)
    assert next_state.mean(0).tolist() == pytest.approx([0.7, -0.7], abs=0.02)
    assert next_state.std(0).tolist() == pytest.approx([0.1, 0.1], rel=0.15)
    assert reward.mean() == pytest.approx(0.8, abs=0.02)
    assert not ends.any()


def test_members_disagree_off_the_data_and_variances_stay_bounded(model, drift):
    log = drift(50, 1)
    near, far = (
        model.uncertainty(log.state + shift, log.action, measure="disagreement") for shift in (0, 5)
    )
    assert far.median() > 5 * near.median()
    log_std = model(1e9 * log.state, log.action).log_std
    assert log_std.min() >= -6 and log_std.max() < 1.01


def test_calibration_is_right_in_the_same_world_and_low_in_a_noisier_one(fit, drift, rng):
    def with_noise(log, scale):
        return replace(log, reward=log.reward + scale * torch.tensor(rng.normal(size=log.n_steps)))

    model, fresh = fit(with_noise(drift(500), 0.2)), drift(300, 1)
    coverage = mb.calibration(model, with_noise(fresh, 0.2))
    np.testing.assert_allclose(coverage, coverage.index, atol=0.03)
    assert mb.calibration(model, with_noise(fresh, 2.0))[0.9] < 0.7


def test_rollout_error_is_the_accumulated_noise(model, drift, rng):
    """After k steps the noise has variance 0.01 (1 - 0.64^k) / 0.36 in each of two coordinates."""
    errors = mb.rollout_error(model, drift(1000, 1), rng, length=6)
    spread = 0.1 * np.sqrt((1 - 0.64 ** errors.index.to_numpy()) / 0.36)
    expected = np.sqrt(np.pi / 2) * spread / model.states.scale.mean().item()
    np.testing.assert_allclose(errors, expected, rtol=0.08)
    with pytest.raises(InputError, match="11 transitions in a row"):
        mb.rollout_error(model, drift(5), rng, length=11)


def test_disagreement_ranks_the_errors_of_a_log_that_strays(model, drift):
    log = drift(200, 1)
    shift = torch.linspace(0, 10, log.n_steps)[:, None]
    strayed = replace(
        log,
        state=log.state + shift,
        next_state=log.next_state + 0.8 * shift,
        reward=log.reward + shift[:, 0],
    )
    assert mb.one_step_errors(model, strayed).corr("spearman")["error"]["disagreement"] > 0.8


def test_endings_are_learned(stopping_model, rng):
    state = torch.tensor([[0.5, -0.5]]).expand(2000, -1)
    shares = [
        stopping_model.step(state, torch.full((2000, 1), a), rng)[2].float().mean().item()
        for a in (0.0, 0.6, 1.0)
    ]
    assert shares[0] < 0.01 and 0.35 < shares[1] < 0.65 and shares[2] > 0.97


def test_a_rule_replaces_the_learned_endings(fit, drift, rng):
    log = drift(20, stop=True)
    model = fit(log, steps=1, terminates=lambda state, action, next_state: next_state[:, 1] > 0)
    _, next_state, ends = model.step(log.state, log.action, rng)
    assert torch.equal(ends, next_state[:, 1] > 0)
    model.terminates = lambda state, action, next_state: next_state > 0
    with pytest.raises(InputError, match="one boolean for each"):
        model.step(log.state, log.action, rng)


def test_the_state_after_a_termination_is_ignored(fit, drift):
    log = drift(30, stop=True)
    spoiled = replace(log, next_state=log.next_state.masked_fill(log.terminated[:, None], 1e6))
    first, second = (fit(x, steps=5)(log.state, log.action).mean for x in (log, spoiled))
    assert torch.equal(first, second)


def test_what_never_varied_is_predicted_exactly(fit, drift, rng):
    log = drift(20)
    log = replace(log, reward=torch.full_like(log.reward, 3.0))
    assert (fit(log, steps=5).step(log.state, log.action, rng)[0] == 3).all()


def test_training_stops_early_and_keeps_each_members_best(fit, drift, monkeypatch):
    log, checks, held = drift(10), [], []
    # A reward without noise would be fitted ever more closely, with nothing to stop for.
    log = replace(log, reward=torch.tensor(np.random.default_rng(1).normal(size=log.n_steps)))
    offer, split = training._BestSoFar.offer, training._split
    monkeypatch.setattr(training._BestSoFar, "offer", lambda s, x: checks.append(x) or offer(s, x))
    monkeypatch.setattr(training, "_split", lambda *a: held.extend(split(*a)) or held)
    model = fit(log, steps=100_000, batch_size=32)
    assert model.steps == 100 * len(checks) < 5000
    assert not set(log.episode[held[0]].tolist()) & set(log.episode[held[1]].tolist())
    best = torch.stack(checks).amin(0).sort().values[:3]
    torch.testing.assert_close(model.held_out_loss, best)
    loss = training._Loss(model, log)
    torch.testing.assert_close(loss(loss.table[held[1]]).mean(-1), best)


@pytest.mark.parametrize("column", ["state", "next_state", "action"])
def test_a_wild_cell_does_not_set_a_models_scales(column, drift, fit):
    log = drift(100)
    cells = getattr(log, column).clone()
    cells[5, 0] = 2147483647
    clean, wild = (fit(x, steps=1) for x in (log, replace(log, **{column: cells})))
    for part in "states", "actions", "targets":
        assert getattr(wild, part).scale == pytest.approx(getattr(clean, part).scale, rel=0.1)


def test_imagined_returns_match_the_closed_form(model, rng):
    """Under a = 0.1 from s = 0, the mean of s_0 is 0.5 (1 - 0.8^t)."""
    t = np.arange(8)
    exact = (0.9**t * (0.5 * (1 - 0.8**t) + 0.1)).sum()
    returns = mb.imagine(model, constant(0.1), torch.zeros(2000, 2), rng, horizon=8).returns(0.9)
    assert returns.mean() == pytest.approx(exact, rel=0.08)


def test_an_imagined_log_ends_where_the_model_says(stopping_model):
    arguments = stopping_model, constant(0.25), torch.zeros(50, 2)
    log = mb.imagine(*arguments, np.random.default_rng(0), horizon=8)
    assert log.terminated.any() and log.truncated.any()
    assert (log.terminated | log.truncated).nonzero()[:, 0].tolist() == log.last.tolist()
    assert (log.lengths[log.truncated[log.last]] == 8).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_members": 1}, "n_members"),
        ({"n_candidates": 2}, "n_candidates must be a whole number, 3 or more"),
        ({"steps": 0}, "steps"),
        ({"terminates": "never"}, "must be a function"),
    ],
)
def test_mistakes_are_named(options, message, fit, drift):
    with pytest.raises(InputError, match=message):
        fit(drift(3), **options)


def test_states_must_be_vectors_of_the_right_size(fit, model, rng):
    with pytest.raises(InputError, match="states that are vectors"):
        fit(tasks.graph(3).collect(5, rng))
    with pytest.raises(InputError, match=r"takes states \[n, 2\]"):
        model(torch.zeros(4, 3), torch.zeros(4, 1))
