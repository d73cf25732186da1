import pytest
import torch

from orlbook import InputError, shift, tasks
from orlbook.mdp import occupancy
from orlbook.tasks.build import build_mdp, coin_policy


def corridor():
    """Action 0 advances along 30 states to a sink, and action 1 falls into it at once."""
    moves = [(s, 0, s + 1, 1.0, 0.0) for s in range(30)]
    falls = [(s, 1, 30, 1.0, 0.0) for s in range(31)]
    target, behavior = coin_policy(0.99, 31), coin_policy(0.5, 31)
    target[30] = behavior[30]
    return build_mdp([*moves, *falls, (30, 0, 30, 1.0, 0.0)]), target, behavior


@pytest.mark.parametrize("stop", [0.0, 0.2])
@pytest.mark.parametrize("gamma", [0.0, 0.3, 0.95])
def test_every_bound_holds_on_random_mdps(gamma, stop, rng):
    for _ in range(20):
        mdp = tasks.random_mdp(5, 3, rng, concentration=0.1, stop=stop)
        behavior = tasks.random_policy(mdp, rng)
        target = behavior.lerp(tasks.random_policy(mdp, rng), rng.random())
        tv, kl, trpo = (
            bound(mdp, target, behavior, gamma=gamma)
            for bound in (shift.tv_bound, shift.kl_bound, shift.trpo_bound)
        )
        assert tv.actual <= tv.limit + 1e-12 and kl.actual <= kl.limit + 1e-12
        assert trpo.actual >= trpo.limit - 1e-12


def test_the_kl_bound_needs_the_targets_own_states():
    mdp, target, behavior = corridor()
    bound = shift.kl_bound(mdp, target, behavior, gamma=0.9)
    on_logged = 9 * occupancy(mdp, behavior, gamma=0.9) @ shift.kl_divergence(target, behavior)
    assert [bound.actual, bound.limit, on_logged] == pytest.approx([4.15, 5.10, 1.04], abs=0.005)


def test_one_chance_to_slip_worked_by_hand():
    # Staying in state 0 pays 1. The behavior always stays; the target leaves for good w.p. 0.2.
    mdp = build_mdp([(0, 0, 0, 1, 1.0), (0, 1, 1, 1, 0.0), (1, 0, 1, 1, 0.0), (1, 1, 1, 1, 0.0)])
    policies = coin_policy(0.8, 2), coin_policy(1.0, 2)
    tv, trpo = (bound(mdp, *policies, gamma=0.5) for bound in (shift.tv_bound, shift.trpo_bound))
    assert [tv.actual, tv.limit] == pytest.approx([1 - 0.5 / 0.6, 0.2])
    assert [trpo.actual, trpo.limit] == pytest.approx([0.8 / 0.6, 2 - 0.8 - 16 * 0.04])
    kl = shift.kl_bound(mdp, *policies, gamma=0.5)
    assert kl.actual == kl.limit == torch.inf


def test_disagreement_in_a_state_that_is_never_reached_costs_nothing():
    mdp = build_mdp([(s, a, 0, 1.0, 0.0) for s in range(2) for a in range(2)])
    behavior = coin_policy(1.0, 2)
    bound = shift.kl_bound(mdp, torch.eye(2).double(), behavior, gamma=0.9)
    assert [bound.actual, bound.limit] == [0, 0]


def test_bounds_need_discounting():
    with pytest.raises(InputError, match="gamma < 1"):
        shift.tv_bound(*corridor(), gamma=1.0)


def test_tilting_solves_the_penalized_problem(rng):
    behavior, q = torch.tensor([0.5, 0.3, 0.2, 0.0]).double(), torch.tensor([0, 1, 2, 99]).double()

    def objective(policy):
        return policy @ q - 0.7 * shift.kl_divergence(policy, behavior)

    best = shift.tilt(behavior, q, temperature=0.7)
    rivals = torch.nn.functional.pad(torch.as_tensor(rng.dirichlet([1, 1, 1], 5000)), (0, 1))
    assert best[3] == 0
    assert 0 <= objective(best) - objective(rivals).max() < 0.01
