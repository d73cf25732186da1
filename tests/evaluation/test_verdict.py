"""Each way in which a log can fail a policy earns its own verdict and reason."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from orlbook import evaluate, tasks


def judged(report, verdict, code):
    assert report.verdict == verdict
    assert code in [reason.code for reason in report.findings], report.warnings
    assert (report.value is None) == (report.interval is None) == (verdict == "unsupported")
    assert report.to_dict()["next_step"]


def bandit(rng, behavior, n=4000):
    state = rng.integers(len(behavior), size=n)
    action = np.array([rng.choice(len(behavior[s]), p=behavior[s]) for s in state])
    rows = {"state": state, "action": action, "reward": rng.normal(action, 1)}
    return pd.DataFrame(rows).assign(behavior_prob=np.array(behavior)[state, action])


def test_an_easy_log_is_reliable_and_its_difference_is_paired(ragged_task, rng):
    log = ragged_task.collect(2000, rng)
    near = ragged_task.behavior.lerp(ragged_task.target, 0.1)
    report = evaluate(log, near, gamma=0.9)
    assert (report.verdict, report.estimator, report.warnings) == ("reliable", "wdr", [])
    assert report.difference.value == pytest.approx(report.value - report.behavior.value)
    assert report.difference.std_error < report.behavior.std_error


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("first_state", [[0.5, 0.5, 0], [0.4, 0.3, 0.3]], ids=["anywhere", "here"])
def test_an_action_that_was_never_logged_is_unsupported(rng, first_state, logged):
    frame = bandit(rng, [first_state, [0.5, 0.5, 0]])
    frame = frame if logged else frame.drop(columns="behavior_prob")
    report = evaluate(frame, [[0.4, 0.4, 0.2]] * 2, gamma=1, markov=True)
    judged(report, "unsupported", "no_support")


def test_an_action_too_rare_to_be_seen_by_either_policy_is_no_alarm(rng):
    behavior = [[0.498, 0.498, 0.004], [0.4, 0.3, 0.3]]
    frame = bandit(rng, behavior).query("state == 1 or action < 2")
    assert evaluate(frame, behavior, gamma=1).verdict == "reliable"


def test_collapsed_weights_leave_only_a_model_that_needs_the_users_word(rng):
    task = tasks.graph(40, behavior=0.5, target=0.9, slip=0.2)
    log = task.collect(1000, rng)
    judged(evaluate(log, task.target, gamma=task.gamma), "caution", "assumes_markov")
    vouched = evaluate(log, task.target, gamma=task.gamma, markov=True)
    assert (vouched.verdict, vouched.estimator) == ("reliable", "dm")
    assert abs(vouched.value - task.value()) < 4 * vouched.estimates["dm"].std_error
    weighted = evaluate(log, task.target, gamma=task.gamma, estimators=["pdis", "wis"])
    assert weighted.verdict != "reliable" and weighted.findings[0].code == "small_sample"


def test_a_hidden_state_discredits_the_model_even_when_vouched_for(rng):
    task = tasks.model_fail()
    log = task.collect(2000, rng)
    report = evaluate(log, task.target, gamma=task.gamma, estimators=["dm"], markov=True)
    judged(report, "unsupported", "not_markov")


def test_the_probability_of_treating_in_place_of_that_of_the_action_is_caught(rng):
    frame = bandit(rng, [[0.2, 0.8]]).assign(behavior_prob=0.8)
    judged(evaluate(frame, [[0.5, 0.5]], gamma=1), "unsupported", "low_ratio")


def test_estimated_probabilities_are_always_declared(ragged_task, rng):
    log = replace(ragged_task.collect(3000, rng), behavior_prob=None)
    judged(evaluate(log, ragged_task.target, gamma=0.9), "caution", "estimated_probs")
    report = evaluate(log, ragged_task.target, gamma=0.9, markov=True, reward_range=(-9, 9))
    assert (report.verdict, report.diagnostics["behavior_prob"]) == ("reliable", "estimated")
    assert report.lower_bound is None and "were estimated" in " ".join(report.notes)
    assert abs(report.value - ragged_task.value()) < 4 * report.estimates["wdr"].std_error


def test_one_episode_that_carries_the_variance_earns_caution(rng):
    frame = bandit(rng, [[0.5, 0.5]], n=500)
    frame.loc[0, "reward"] = 1e4
    judged(evaluate(frame, [[0.4, 0.6]], gamma=1), "caution", "few_units")


def test_a_log_without_a_single_success_is_not_proof_of_zero(rng):
    frame = bandit(rng, [[0.5, 0.5]], n=200).assign(reward=0.0)
    assert evaluate(frame, [[0.4, 0.6]], gamma=1).verdict == "caution"


def test_missing_steps_are_noticed(ragged_task, rng):
    frame = ragged_task.collect(1000, rng).to_frame().query("t != 1")
    judged(evaluate(frame, ragged_task.target, gamma=0.9), "caution", "broken_links")


def test_clipping_is_a_bias_that_the_verdict_admits(ragged_task, rng):
    report = evaluate(ragged_task.collect(1000, rng), ragged_task.target, gamma=0.9, clip=1.5)
    judged(report, "caution", "clipping_bias")
