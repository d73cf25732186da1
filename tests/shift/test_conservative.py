import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError, read_log, shift, tasks
from orlbook.mdp import backup, q_values, value_iteration


def problem(rng, **options):
    mdp = tasks.random_mdp(4, 3, rng, **options)
    return mdp, tasks.random_policy(mdp, rng), tasks.random_policy(mdp, rng, concentration=5)


@pytest.mark.parametrize("version", [1, 2])
def test_fixed_points_match_rational_arithmetic(version, discounted, exact):
    task, alpha = discounted.task, exact["discounted"][0]["alpha"]
    q = shift.conservative_values(
        task.mdp, task.target, task.behavior, alpha=alpha, gamma=task.gamma, version=version
    )
    for name, values in ("q", q), ("v", (task.target * q).sum(-1)):
        assert_close(values, discounted.answers[f"cql_v{version}_{name}"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_gradient_descent_on_the_loss_reaches_the_fixed_point(version, rng):
    mdp, target, behavior = problem(rng, stop=0.1)
    push, q = tasks.random_policy(mdp, rng), torch.zeros_like(target).requires_grad_()
    for _ in range(600):
        y = backup(mdp, (target * q.detach()).sum(-1), gamma=0.5)
        penalty = (q + push.log()).logsumexp(-1) if version == 3 else (push * q).sum(-1)
        penalty = penalty - (version > 1) * (behavior * q).sum(-1)
        loss = 0.7 * penalty + (behavior * (q - y) ** 2).sum(-1) / 2
        q.data -= torch.autograd.grad(loss[~mdp.terminal].sum(), q)[0]
    options = {"alpha": 0.7, "gamma": 0.5, "version": version, "push": push}
    assert_close(q.data, shift.conservative_values(mdp, target, behavior, **options))


def test_version_1_bounds_every_pair_and_version_2_only_every_state(rng):
    pairs_above = 0
    for _ in range(30):
        mdp, target, behavior = problem(rng)
        q = q_values(mdp, target, gamma=0.5)
        first, second = (
            shift.conservative_values(mdp, target, behavior, alpha=0.3, gamma=0.5, version=version)
            for version in (1, 2)
        )
        assert (first < q).all() and ((target * (second - q)).sum(-1) < 0).all()
        assert_close(second, first + 0.3 / 0.5)
        pairs_above += (second > q).sum()
    assert pairs_above


def test_cql_h_bounds_its_softmax_policy_but_not_the_greedy_one():
    q = shift.conservative_step(torch.zeros(2).double(), torch.tensor([0.9, 0.1]).double(), alpha=1)
    assert [*q, q.softmax(0) @ q] == pytest.approx([0.1289, -1.1601, -0.1495], abs=5e-5)


@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0, 1e3])
@pytest.mark.parametrize("scale", [1.0, 1e3])
def test_the_step_solves_its_equation_even_for_rare_actions(alpha, scale, rng):
    values = scale * torch.as_tensor(rng.normal(size=(50, 6)))
    behavior, prior = (torch.as_tensor(rng.normal(0, 3, (50, 6))).softmax(-1) for _ in range(2))
    q = shift.conservative_step(values, behavior, alpha=alpha, prior=prior)
    mu = (q + prior.log()).softmax(-1)
    assert_close(behavior * (q - values), alpha * (behavior - mu), atol=1e-7, rtol=0)


def test_q_learning_moves_from_the_best_policy_to_the_most_logged_action(rng):
    mdp, _, behavior = problem(rng, stop=0.1)
    bold, timid = (
        shift.conservative_q_learning(mdp, behavior, alpha=a, gamma=0.5) for a in (0, 1e3)
    )
    assert_close(bold, value_iteration(mdp, gamma=0.5).q)
    assert timid.argmax(-1)[:-1].tolist() == behavior.argmax(-1)[:-1].tolist()


def test_unlogged_actions_sink_without_limit_or_are_refused(rng):
    mdp, target, behavior = problem(rng)
    behavior[2] = torch.tensor([0.5, 0.0, 0.5])
    q = shift.conservative_q_learning(mdp, behavior, alpha=1, gamma=0.5)
    assert (~q.isfinite()).nonzero().tolist() == [[2, 1]] and q[2, 1] < 0
    with pytest.raises(InputError, match="action 1 in state 2"):
        shift.conservative_values(mdp, target, behavior, alpha=1, gamma=0.5, version=1)


def test_the_empirical_mdp_is_the_logs_counts():
    frame = pd.DataFrame(
        {
            "episode": [0, 0, 0, 1],
            "state": [0, 0, 1, 0],
            "action": [0, 0, 1, 1],
            "reward": [1.0, 3.0, 5.0, 7.0],
            "next_state": [0, 1, 2, 1],
            "terminated": [0, 0, 1, 0],
        }
    )
    model, behavior = shift.empirical_mdp(read_log(frame), n_states=3, n_actions=2)
    assert model.transitions[0].tolist() == [[0.5, 0.5, 0], [0, 1, 0]]
    assert model.rewards.tolist() == [[2, 7], [0, 5], [0, 0]]
    assert model.terminal.tolist() == [False, False, True]
    assert behavior.flatten().tolist() == pytest.approx([2 / 3, 1 / 3, 0, 1, 0.5, 0.5])
    with pytest.raises(InputError, match="n_states is 2"):
        shift.empirical_mdp(read_log(frame), n_states=2, n_actions=2)


@pytest.mark.parametrize(("wins", "expected"), [(0.75, 9 / 13), (1.0, 1.0)])
def test_the_loss_on_preferences_is_least_at_the_tilted_policy(wins, expected):
    """DPO, with lambda = 1/2: the policy tilted by the reward that explains the comparisons."""
    behavior = torch.tensor([0.8, 0.2], dtype=torch.float64)
    share = torch.arange(1, 13_000, dtype=torch.float64) / 13_000
    margin = (share.logit() - behavior[1].logit()) / 2
    loss = -wins * margin.sigmoid().log() - (1 - wins) * (-margin).sigmoid().log()
    reward = behavior.new_tensor([0.5, wins]).logit(1e-9)
    tilted = shift.tilt(behavior, reward, temperature=0.5)
    assert [share[loss.argmin()].item(), tilted[1].item()] == pytest.approx(
        [expected] * 2, abs=1e-4
    )
    assert wins == 1 or loss.min().item() == pytest.approx(0.5623, abs=1e-4)
