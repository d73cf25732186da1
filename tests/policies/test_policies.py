import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from orlbook import InputError, read_log
from orlbook._utils import limits
from orlbook.policies import GaussianPolicy, TabularPolicy, align, read_policy

TABLE = pd.DataFrame(
    {"state": ["ill", "ill", "well"], "action": ["wait", "dose", "wait"], "prob": [0.25, 0.75, 1]}
)


def logged_probs(frame, policy):
    log, policy = align(read_log(frame.assign(reward=0)), policy)
    return policy.log_prob(log.state, log.action).exp().tolist()


def test_act_speaks_in_labels_and_samples_only_when_asked():
    policy = read_policy(TABLE)
    assert policy.act(["well", "ill"]).tolist() == ["wait", "dose"]
    drawn = policy.act(["ill"] * 4000, sample=True, seed=0)
    assert (drawn == "dose").mean() == pytest.approx(0.75, abs=0.03)
    assert policy.deterministic().act(["ill"] * 50, sample=True).tolist() == ["dose"] * 50


def test_a_gaussian_policy_has_the_normal_density():
    policy = GaussianPolicy(lambda state: 2 * state, 3.0)
    state, action = torch.tensor([[1.0, 0.0]]).double(), torch.tensor([[0.0, 1.0]]).double()
    assert policy.log_prob(state, action) == pytest.approx(
        stats.norm([2, 0], 3).logpdf([0, 1]).sum()
    )
    assert policy.act(state.numpy()).tolist() == [[2, 0]]
    assert not policy.deterministic().has_density


def test_every_form_of_a_policy_gives_the_same_probabilities(tmp_path):
    frame = pd.DataFrame({"state": [7, 2, 7], "action": [2, 0, 0]})
    array = np.zeros((8, 3))  # the rows of states that the log lacks may be empty
    array[[2, 7]] = [0.5, 0.5, 0], [0.1, 0.2, 0.7]
    table = pd.DataFrame([(s, a, p) for (s, a), p in np.ndenumerate(array) if p], columns=[*TABLE])
    table.to_csv(tmp_path / "policy.csv", sep=";", decimal=",")
    np.save(tmp_path / "policy.npy", array)
    forms = [array, array.tolist(), torch.as_tensor(array), table, array.__getitem__]
    for form in [*forms, *tmp_path.iterdir()]:
        assert logged_probs(frame, form) == pytest.approx([0.7, 0.5, 0.1])


def test_labels_are_matched_by_name_not_by_position():
    frame = pd.DataFrame({"state": ["well", "ill", "ill"], "action": ["wait", "cut", "wait"]})
    assert logged_probs(frame, TABLE) == pytest.approx([1, 0, 0.25])
    named = pd.DataFrame({"wait": [0.9], "cut": [0.1]})
    assert logged_probs(frame, lambda s: named.loc[[0] * len(s)]) == pytest.approx([0.9, 0.1, 0.9])
    by_order = logged_probs(frame, lambda s: np.column_stack([s == "ill", s == "well"]))
    assert by_order == [1, 1, 0]


def test_huge_negative_and_fractional_codes_are_labels_to_a_table():
    frame = pd.DataFrame({"state": [10**15, -4], "action": [0.5, -1]})
    assert logged_probs(frame, frame.assign(prob=1)) == [1, 1]


def test_thirds_typed_to_three_decimals_are_accepted():
    policy = read_policy(pd.DataFrame({"state": 0, "action": [0, 1, 2], "prob": 0.333}))
    assert policy.table.flatten().tolist() == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (TABLE.assign(prob=[0.25, 0.5, 1]), "column 'prob', row 0: .* state ill sum to 0.75"),
        (TABLE.assign(prob=[-0.5, 1.5, 1]), r"row 0: the probability -0.5 is not in \[0, 1\]"),
        (TABLE.assign(action="wait"), "row 1: the action 'wait' is listed twice"),
        (TABLE.iloc[:2], "no row for the state 'well'"),
        (TABLE.drop(columns="prob"), "no 'prob' column"),
        (np.eye(2), "text labels"),
        (lambda s: np.ones((len(s), 1)) / 2, "sum is 0.5"),
        (lambda s: np.ones((9, 1)), "one row per state"),
    ],
)
def test_a_bad_policy_gets_a_message(policy, message):
    with pytest.raises(InputError, match=message):
        logged_probs(pd.DataFrame({"state": ["ill", "well"], "action": "wait"}), policy)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.eye(2), "lacks the state 2"),
        (TabularPolicy(np.eye(2)).deterministic(), "lacks the state 2"),
        (np.ones((3, 1)), "has the action 1"),
        (np.ones((3, 2)), "the row of state 0 .* sum is 2"),
        (GaussianPolicy(lambda s: s, 1.0), "discrete actions"),
    ],
)
def test_an_array_must_fit_the_log(policy, message):
    with pytest.raises(InputError, match=message):
        logged_probs(pd.DataFrame({"state": [0, 2], "action": [0, 1]}), policy)


def test_a_deterministic_table_is_still_a_table():
    greedy = TabularPolicy(np.eye(2)).deterministic()
    with pytest.raises(InputError, match="lacks the state -1"):
        logged_probs(pd.DataFrame({"state": [0, -1], "action": [0, 1]}), greedy)
    doses = pd.DataFrame({"state": [0.5, 1.5], "action": [0.25, 0.75]})
    assert logged_probs(doses, read_policy(doses.assign(prob=1)).deterministic()) == [1, 1]


def test_any_part_of_a_logs_states_gets_its_own_answers(rng):
    frame = pd.DataFrame(rng.integers(5, size=(60, 2)) / 2, columns=["state_0", "state_1"])
    frame = frame.assign(episode=np.arange(60) % 6, t=np.arange(60) // 6, action=0.5, reward=0)
    log, policy = align(read_log(frame), lambda x: x[:, 0] - 3 * x[:, 1])
    state = log.state
    shifted = state.flatten()[1:-1].view(-1, 2)  # the same memory, but other rows
    for x in state, state[7:19], state[::2], state[59:], state.flip(0), shifted:
        assert policy.mode(x)[:, 0].equal(x[:, 0] - 3 * x[:, 1])


def test_a_dense_table_over_too_many_states_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_ENTRIES", 100)
    with pytest.raises(InputError, match="60 states.*dense table"):
        logged_probs(
            pd.DataFrame({"state": range(60), "action": 0}), TabularPolicy(np.full((60, 2), 0.5))
        )


@pytest.mark.parametrize("respelt", ["Treat", "treat.", "ｔreat"])
def test_an_action_spelt_two_ways_is_not_taken_for_two_actions(respelt):
    log = read_log(pd.DataFrame({"state": 0, "action": ["treat", respelt, "wait"], "reward": 0}))
    with pytest.raises(InputError, match=f"'{respelt}'.*'treat'"):
        align(log, pd.DataFrame({"state": [0], "action": "treat", "prob": 1}))


def test_a_table_of_lists_keeps_its_digits_and_its_labels():
    policy = TabularPolicy([[0.1, 0.9]], state_labels=["ill"], action_labels=["wait", "dose"])
    assert policy.table.tolist() == [[0.1, 0.9]]
    assert policy.act("ill") == "dose"
    with pytest.raises(InputError, match="action_labels has 1 labels, and the table needs 2"):
        TabularPolicy([[0.1, 0.9]], action_labels=["wait"])


def test_a_gaussians_spread_must_suit_its_actions():
    with pytest.raises(InputError, match="std must not be negative"):
        GaussianPolicy(lambda x: x, -1.0)
    policy, x = GaussianPolicy(lambda x: x, torch.tensor([1.0, 2.0])), torch.zeros(3, 1)
    with pytest.raises(InputError, match="std has 2 numbers, and an action has 1"):
        policy.log_prob(x, x)
    with pytest.raises(InputError, match="std has 2 numbers, and an action has 1"):
        policy.sample(x, np.random.default_rng(0))
