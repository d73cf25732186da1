import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, linear, ope, tasks
from orlbook.policies import GaussianPolicy

ONE_HOT = torch.eye(18).double().view(6, 3, 18)


def transitions(state, action, next_state, terminated=False):
    """Each row is an episode of its own."""
    frame = pd.DataFrame({"state": state, "action": action, "next_state": next_state})
    frame = frame.assign(reward=0.0, terminated=terminated)
    return orlbook.read_log(frame.assign(truncated=~frame.terminated))


@pytest.mark.parametrize(("gamma", "verdict"), [(0.9, "diverges"), (0.4, "stable")])
def test_theta_to_two_theta_has_the_radius_two_gamma(gamma, verdict):
    log, features = transitions([0] * 5, 0, 1), [[[0.5]], [[1.0]]]
    found = orlbook.check_stability(log, [[1.0], [1.0]], features, gamma=gamma)
    assert (found.verdict, found.spectral_radius) == (verdict, pytest.approx(2 * gamma))
    assert (found.shift, found.coverage) == pytest.approx((4, 0.25))
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["verdict"] == verdict
    assert ("cause is shift" in str(found)) == (verdict == "diverges")


def test_the_hard_instance_amplifies_although_its_radius_is_zero():
    problem, horizon = linear.hard_instance(8, 6), 6
    state, action = problem.data.nonzero().T
    after = problem.mdp.transitions[state, action].argmax(-1)
    log = transitions(*(x.numpy() for x in (state, action, after, problem.mdp.terminal[after])))
    block = torch.eye(horizon + 1)[problem.level, :horizon]
    features = torch.einsum("sh,sad->sahd", block.double(), problem.features).flatten(2)
    found = orlbook.check_stability(log, problem.target, features, gamma=1.0)
    assert found.verdict == "amplifies" and found.spectral_radius < 0.01
    # The coordinates of action 0 double at each level, and those of action 1 are one level behind.
    assert found.amplification == pytest.approx(np.hypot(2**5, 2**4))
    assert found.shift == pytest.approx(5)
    assert (action[found.worst_rows] == 0).all()


def test_the_radius_is_the_rate_at_which_linear_fqe_blows_up(rng):
    log = transitions(np.arange(6), 0, np.arange(6, 12))
    log = replace(log, reward=torch.ones(6).double())
    features, policy = torch.as_tensor(rng.normal(size=(12, 1, 5))), torch.ones(12, 1).double()
    found = orlbook.check_stability(log, policy, features, gamma=0.99, ridge=1e-3)
    q = ope.linear_fqe(log, policy, features, gamma=0.99, n_iterations=200, ridge=1e-3)
    assert found.verdict == "diverges" and found.amplification is None
    assert (q[199].norm() / q[99].norm()) ** 0.01 == pytest.approx(found.spectral_radius, rel=0.02)
    assert "only 6 rows for 5 features" in " ".join(found.reasons)


def test_the_policys_own_whole_episodes_never_amplify(ragged_task, rng):
    policy = torch.eye(3).double()[rng.integers(3, size=6)]
    log = tasks.collect(ragged_task.mdp, policy, 30, rng)
    found = orlbook.check_stability(log, policy, rng.normal(size=(6, 3, 4)), gamma=1.0)
    assert (found.verdict, found.shift, found.amplification) == ("stable", 1, 1)


def test_neither_units_nor_redundant_features_change_the_answer(ragged_task, rng):
    log, features = ragged_task.collect(20, rng), rng.normal(size=(6, 3, 4))
    padded = np.concatenate([features * [1e-7, 1, 1e7, 1], features[..., :1], 0 * features], -1)
    plain, other = (
        orlbook.check_stability(log, ragged_task.target, x, gamma=0.9) for x in (features, padded)
    )
    assert (other.spectral_radius, other.shift) == pytest.approx(
        (plain.spectral_radius, plain.shift)
    )
    assert "span 4 of 9" in other.reasons[-1] and other.coverage == 0


@pytest.mark.parametrize("ridge", [0.0, 0.01])
def test_an_action_that_was_never_logged_is_uncovered_with_or_without_a_ridge(
    ragged_task, ridge, rng
):
    behavior = ragged_task.behavior.clone()
    behavior[2] = behavior.new_tensor([0.5, 0.5, 0])
    log = replace(ragged_task, behavior=behavior).collect(200, rng)
    found = orlbook.check_stability(log, ragged_task.target, ONE_HOT, gamma=0.9, ridge=ridge)
    assert (found.verdict, found.rank) == ("uncovered", 14)
    assert (found.spectral_radius is None) == (ridge == 0)
    assert log.next_state[found.worst_rows].tolist() == [2] * 5


def test_the_policy_is_asked_about_a_state_that_is_only_arrived_at():
    log = transitions(["ward", "ward"], ["rest", "treat"], "home")
    policy = pd.DataFrame({"state": ["ward", "home"], "action": ["rest", "treat"], "prob": 1.0})

    def features(state, action):
        return np.where((state == "home") & (action == "treat"), 3.0, 1.0)[:, None]

    assert orlbook.check_stability(
        log, policy, features, gamma=0.5
    ).spectral_radius == pytest.approx(1.5)
    with pytest.raises(InputError, match="no row for the state 'home'"):
        orlbook.check_stability(log, policy[:1], features, gamma=0.5)


def test_continuous_actions_and_a_last_row_with_no_next_state():
    columns = {"episode": 0, "state_0": [1.0, 2, 4, 8], "action_0": [1.0, 2, 4, 8], "reward": 0}
    log = pd.DataFrame(columns).assign(terminated=False)
    assert orlbook.check_stability(pd.DataFrame(columns), abs, np.add, gamma=0.5).n_rows == 4
    for policy in (lambda s: 3 * s), GaussianPolicy(lambda s: 3 * s, 0.01):
        found = orlbook.check_stability(log, policy, lambda s, a: a, gamma=0.5)
        assert found.spectral_radius == pytest.approx(0.5 * 6, rel=1e-3)
        assert (found.n_rows, found.worst_rows) == (3, [2, 1, 0])


def test_an_endless_undiscounted_return_is_not_blamed_on_shift():
    found = orlbook.check_stability(transitions([0] * 9, 0, 0), [[1.0]], [[[1.0]]], gamma=1.0)
    assert found.verdict == "diverges" and "Lower gamma" in found.reasons[-1]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones((6, 3)), r"\[S, A, d\]"),
        (np.ones((2, 3, 1)), "lacks the state"),
        (np.zeros((6, 3, 1)), "zero on every"),
        (np.full((6, 3, 1), np.nan), "finite"),
        ("phi.npy", "array of numbers"),
        (lambda s, a: s, "one row"),
    ],
)
def test_unusable_features_say_why(ragged_task, features, message, rng):
    with pytest.raises(InputError, match=message):
        orlbook.check_stability(ragged_task.collect(20, rng), ragged_task.target, features, gamma=1)
