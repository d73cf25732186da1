"""The numbers that `evaluate` reports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from orlbook import InputError, evaluate, mdp, read_log, tasks
from orlbook.policies import GaussianPolicy

USUAL = ["is", "wis", "pdis", "pdwis", "dm", "dr", "wdr"]
seeds = st.integers(0, 2**32)


def values(report):
    return {name: row.value for name, row in report.estimates.items()}


def random_case(seed):
    rng = np.random.default_rng(seed)
    world = tasks.random_mdp(3, 2, rng, stop=0.2, reward_noise=1.0)
    behavior, target = (tasks.random_policy(world, rng, concentration=4) for _ in range(2))
    return tasks.collect(world, behavior, 40, rng, horizon=6), behavior, target


def coin_flips(rng, n_episodes, length, **columns):
    """One state, and two actions taken with equal probability."""
    n = n_episodes * length
    rows = {"episode": np.arange(n) // length, "t": np.arange(n) % length, "state": 0}
    return pd.DataFrame(rows | {"action": rng.integers(2, size=n), "behavior_prob": 0.5} | columns)


def test_every_estimator_gives_the_value_found_in_rational_arithmetic(episodic):
    target, q = episodic.task.target.numpy(), episodic.q_hat.numpy()
    report = evaluate(episodic.frame, target, gamma=episodic.gamma, q=q)
    expected = {name: episodic.answers[name].item() for name in USUAL}
    assert values(report) == pytest.approx(expected, abs=1e-9)
    assert report.diagnostics["ess"] == pytest.approx(episodic.answers["ess"].item(), abs=1e-9)


@given(seeds, st.sampled_from([0.0, 0.5, 1.0]))
def test_on_policy_importance_sampling_is_the_mean_return(seed, gamma):
    log, behavior, _ = random_case(seed)
    report = evaluate(log, behavior, gamma=gamma, estimators=USUAL[:4])
    mean = log.returns(gamma).mean().item()
    assert values(report) == pytest.approx(dict.fromkeys(USUAL[:4], mean), abs=1e-12)
    assert report.difference.value == pytest.approx(0, abs=1e-12)


@given(seeds)
def test_row_order_changes_nothing(seed):
    log, _, target = random_case(seed)
    frame = log.to_frame()
    shuffled = frame.sample(frac=1, random_state=seed % 2**32)
    first, second = (evaluate(x, target, gamma=0.9).to_dict() for x in (frame, shuffled))
    assert first == second


@given(seeds, st.sampled_from([-3.0, 1e-6, 1e6]))
def test_scaling_the_rewards_scales_every_estimate(seed, factor):
    log, _, target = random_case(seed)
    plain = evaluate(log, target, gamma=0.9)
    scaled = evaluate(replace(log, reward=factor * log.reward), target, gamma=0.9)
    assert values(scaled) == pytest.approx({k: factor * x for k, x in values(plain).items()})
    assert scaled.verdict == plain.verdict


def test_a_reward_on_the_last_step_counts(rng):
    frame = coin_flips(rng, 400, 3).assign(state=lambda x: x.t)
    report = evaluate(frame.assign(reward=1.0 * (frame.t == 2)), [[0.4, 0.6]] * 3, gamma=0.5)
    assert values(report) == pytest.approx(dict.fromkeys(USUAL, 0.25), abs=0.02)


@pytest.mark.parametrize("features", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_reward_of_100_with_probability_a_tenth_is_worth_10(rng, features):
    frame = coin_flips(rng, 4000, 1, reward=100.0 * (np.arange(4000) % 10 == 0), terminated=True)
    if features:
        frame = frame.drop(columns="state").assign(state_0=rng.normal(size=4000))
    report = evaluate(frame, lambda s: np.full((len(s), 2), 0.5), gamma=0.99)
    assert values(report) == pytest.approx(dict.fromkeys(USUAL, 10), abs=1)


def test_on_policy_episodes_of_a_thousand_steps_stay_finite(rng):
    frame = coin_flips(rng, 40, 1000, reward=rng.normal(1, 1, 40_000))
    report = evaluate(frame, [[0.5, 0.5]], gamma=1)
    mean, error = report.behavior.value, report.behavior.std_error
    assert values(report)["is"] == pytest.approx(mean)
    assert values(report) == pytest.approx(dict.fromkeys(USUAL, mean), abs=error / 10)
    assert report.diagnostics["ess"] == pytest.approx(40)


def test_wis_of_a_constant_return_is_that_return_however_small_the_weights(rng):
    frame = coin_flips(rng, 20, 500, reward=0.01, target_prob=rng.uniform(1e-4, 2e-4, 10_000))
    report = evaluate(frame, gamma=1)
    assert report.diagnostics["max_weight"] == 0
    assert (values(report)["wis"], values(report)["pdwis"]) == pytest.approx((5, 5))


def test_a_gamma_of_zero_values_the_first_reward(rng):
    frame = coin_flips(rng, 2000, 4).assign(state=lambda x: x.t, reward=lambda x: x.action + x.t)
    report = evaluate(frame, [[0.2, 0.8]] * 4, gamma=0)
    assert report.verdict == "reliable"
    assert (report.value, values(report)["dm"]) == pytest.approx((0.8, 0.8), abs=0.005)


def test_intervals_shrink_like_the_root_of_n_and_survive_negative_rewards(ragged_task, rng):
    widths = []
    for n in 500, 8000:
        log = ragged_task.collect(n, rng)
        report = evaluate(replace(log, reward=log.reward - 5), ragged_task.target, gamma=0.9)
        low, high = report.interval
        assert low < report.value < high < 0
        widths.append(high - low)
    assert 3 < widths[0] / widths[1] < 5.3


def test_a_last_episode_with_no_end_flag_is_kept():
    rows = {"episode": [0, 0, 1, 1], "reward": [1, 1, 4, 6], "terminated": [0, 1, 0, 0]}
    report = evaluate(pd.DataFrame(rows).assign(action=0, behavior_prob=1, target_prob=1), gamma=1)
    assert (report.diagnostics["n_episodes"], values(report)["is"]) == (2, 6)


def test_text_labels_give_the_result_of_numbers(ragged_task, rng):
    frame, target = ragged_task.collect(300, rng).to_frame(), ragged_task.target.numpy()
    table = pd.DataFrame(
        [(f"s{s}", f"a{a}", p) for (s, a), p in np.ndenumerate(target)],
        columns=["state", "action", "prob"],
    )
    prefixes = {"state": "s", "next_state": "s", "action": "a"}
    named = frame.assign(**{x: prefix + frame[x].astype(str) for x, prefix in prefixes.items()})
    expected = values(evaluate(frame, target, gamma=0.9))
    assert values(evaluate(named, table, gamma=0.9)) == pytest.approx(expected)


def test_the_horizon_is_the_logged_one_unless_infinite_is_asked_for(discounted, rng):
    task, gamma = discounted.task, discounted.gamma
    log = tasks.collect(task.mdp, task.behavior, 4000, rng, horizon=2)
    short = evaluate(log, task.target, gamma=gamma)
    endless = evaluate(log, task.target, gamma=gamma, horizon="infinite", markov=True)
    truths = mdp.expected_return(task.mdp, task.target, gamma=gamma, horizon=2), task.value()
    for report, truth in zip((short, endless), truths, strict=True):
        assert abs(report.value - truth) < 4 * report.estimates[report.estimator].std_error
    assert list(endless.estimates) == ["dm", "dr", "wdr"] and endless.behavior.value is None


@pytest.mark.slow
def test_the_marginalized_estimators_find_the_discounted_value(discounted, rng):
    task, names = discounted.task, ["forward", "forward_sampled", "dualdice", "gendice"]
    log = tasks.collect(task.mdp, task.behavior, 2000, rng, horizon=10)
    report = evaluate(log, task.target, gamma=task.gamma, horizon="infinite", estimators=names)
    truth = discounted.answers["j_pi_e"].item()
    assert values(report) == pytest.approx(dict.fromkeys(names, truth), rel=0.02)


@pytest.mark.slow
def test_continuous_actions_are_weighted_by_densities(rng):
    state = rng.normal(size=3000)
    action = rng.normal(state, 1)
    density = np.exp(-((action - state) ** 2) / 2) / np.sqrt(2 * np.pi)
    frame = pd.DataFrame({"state_0": state, "action_0": action, "reward": action - state})
    target = GaussianPolicy(lambda s: s + 0.5, 0.8)
    logged = evaluate(frame.assign(behavior_prob=density), target, gamma=1, steps=500)
    estimated = evaluate(frame, target, gamma=1, steps=500)
    assert (logged.verdict, estimated.verdict) == ("reliable", "caution")
    assert (logged.value, estimated.value) == pytest.approx((0.5, 0.5), abs=0.08)


def test_the_lower_bound_lies_under_the_truth_and_rises_with_the_data(rng):
    task = tasks.graph(3, behavior=0.5, target=0.7)
    few, many = (
        evaluate(task.collect(n, rng), task.target, gamma=task.gamma, reward_range=(-1, 1))
        for n in (100, 10_000)
    )
    assert few.lower_bound < many.lower_bound < task.value() < many.lower_bound + 0.3


def test_copies_of_a_person_are_not_new_evidence(ragged_task, rng):
    frame = ragged_task.collect(300, rng).to_frame().assign(person=lambda x: x.episode)
    copies = pd.concat(frame.assign(episode=9 * frame.episode + k) for k in range(9))
    once, loose, grouped = (
        evaluate(log, ragged_task.target, gamma=0.9).estimates["pdwis"].std_error
        for log in (frame, copies, read_log(copies, group="person"))
    )
    assert (3 * loose, grouped) == pytest.approx((once, once), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "gamma"),
        ({"estimators": ["wdrr"]}, "wdr"),
        ({"estimators": ["dualdice"]}, "infinite"),
        ({"estimators": ["is"], "horizon": "infinite"}, "cannot share a table"),
        ({"estimators": ["cop_td", "dm"], "horizon": "infinite"}, "alone"),
        ({"q": np.zeros((2, 2))}, "cover every logged state"),
        ({"reward_range": (0, 0.1)}, "reward"),
        ({"confidence": 95}, "confidence"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_mistaken_option_is_named(ragged_task, rng, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(ragged_task.collect(100, rng), ragged_task.target, **{"gamma": 0.9} | options)


@pytest.mark.parametrize(("send", "pdis", "ess"), [(0, 14.809, 29), (1, 14.829, 166)])
def test_heartsteps_by_day_and_by_person(outside_data, send, pdis, ess):
    frame = pd.read_csv(outside_data / "heartsteps" / "decisions.csv")
    frame["reward"] = np.log(frame.steps_after + 0.5)
    names = {"state": "available", "action": "send", "behavior_prob": "behaviour_prob"}
    policy = [[1, 0], [1 - send, send]]
    days = read_log(frame, columns=names | {"episode": ["user", "day"]}, group="user")
    report = evaluate(days, policy, gamma=1)
    assert (report.diagnostics["n_episodes"], report.diagnostics["n_groups"]) == (1529, 37)
    assert (report.behavior.value, values(report)["pdis"]) == pytest.approx(
        (15.164, pdis), abs=5e-4
    )
    assert round(report.diagnostics["ess"]) == ess
    people = evaluate(read_log(frame, columns=names | {"episode": "user"}), policy, gamma=1)
    assert (people.verdict, people.value, values(people)["wis"]) == ("unsupported", None, None)


def test_a_path_in_place_of_q_is_refused(ragged_task, rng):
    with pytest.raises(InputError, match="q must be an array of numbers, got 'q.npy'"):
        evaluate(ragged_task.collect(20, rng), ragged_task.target, gamma=0.9, q="q.npy")
