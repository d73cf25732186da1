"""Logs on which an interval looks fine and is not, and their harmless neighbors."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

import orlbook
from orlbook import always, evaluate, ope


def codes(report):
    return {reason.code for reason in report.findings}


def arms(rng, n, logger, pay):
    action = rng.choice(len(logger), n, p=logger)
    rows = {"state": 0, "action": action, "behavior_prob": np.array(logger)[action]}
    return pd.DataFrame(rows).assign(reward=pay(action))


def clicks(rng, n, logger, rate):
    return arms(rng, n, logger, lambda action: 1.0 * (rng.random(n) < rate))


@pytest.mark.parametrize("markov", [False, True])
@pytest.mark.parametrize(
    ("n", "logger", "target", "rate"),
    [
        (5000, [0.98, 0.02], [0.1, 0.9], 0.005),
        (10_000, [0.02] * 50, [0.804] + [0.004] * 49, 0.003),
    ],
)
def test_clicks_that_missed_the_heavy_rows_are_not_trusted(n, logger, target, rate, markov, rng):
    logs = (clicks(rng, n, logger, rate) for _ in range(12))
    reports = [evaluate(log, [target], markov=markov) for log in logs]
    missed = [r for r in reports if not r.interval[0] <= rate <= r.interval[1]]
    assert len(missed) >= 2 and all("lucky_draw" in codes(report) for report in missed)


def test_the_same_holds_without_states_and_in_episodes(rng):
    log = clicks(rng, 5000, [0.98, 0.02], 0.005)
    log.loc[log.action == 1, "reward"] = 0
    given = log.assign(target_prob=np.where(log.action, 0.9, 0.1)).drop(columns="state")
    assert "lucky_draw" in codes(evaluate(given))
    first = log.assign(state=1, action=0, behavior_prob=1.0, reward=0.0, t=0)
    episodes = pd.concat([first, log.assign(t=1)]).rename_axis("episode")
    assert "lucky_draw" in codes(evaluate(episodes, [[0.1, 0.9], [1, 0]], gamma=1))


def test_rare_clicks_that_are_well_covered_stay_reliable(rng):
    logs = (clicks(rng, 20_000, [0.5, 0.5], 0.005) for _ in range(5))
    assert {evaluate(log, [[0.2, 0.8]]).verdict for log in logs} == {"reliable"}


def test_an_arm_that_truly_never_pays_is_believed_once_it_is_well_tried(rng):
    log = arms(rng, 20_000, [0.5, 0.5], lambda a: (1 - a) * rng.normal(size=len(a)))
    report = evaluate(log, [[0.05, 0.95]])
    assert report.diagnostics["understatement"] > 5 and report.verdict == "reliable"


@pytest.mark.parametrize("state", ["state", "state_0"])
@pytest.mark.parametrize(("chance", "verdict"), [(1, "unsupported"), (0.9995, "caution")])
def test_rows_in_which_the_logger_had_no_choice(chance, verdict, state, rng):
    log = arms(rng, 3000, [0.5, 0.5], rng.normal).rename(columns={"state": state})
    log.loc[rng.random(3000) < 0.06, ["action", "behavior_prob"]] = 0, chance
    assert evaluate(log, always(1)).verdict == verdict
    assert evaluate(log, always(0)).verdict == "reliable"


@pytest.mark.parametrize("prob", [1e-300, 5e-324, 1e-3])
def test_absurd_probabilities_are_unsupported(prob, rng):
    log = arms(rng, 500, [0.5, 0.5], rng.normal).assign(behavior_prob=prob)
    report = evaluate(log, [[0.3, 0.7]], markov=True)
    assert report.verdict == "unsupported" and "high_ratio" in codes(report)


def test_a_heavy_tail_earns_caution_and_a_skewed_price_list_does_not(rng):
    wild = arms(rng, 3000, [0.5, 0.5], lambda a: rng.pareto(1.1, len(a)))
    assert evaluate(wild, [[0.4, 0.6]]).verdict == "caution"
    assert evaluate(wild, [[0.4, 0.6]]).diagnostics["reward_tail"] == pytest.approx(0.9, abs=0.3)
    prices = wild.assign(reward=rng.choice([0, 1, 10, 100], 3000, p=[0.7, 0.15, 0.1, 0.05]))
    assert evaluate(prices, [[0.4, 0.6]]).verdict == "reliable"


def observational(rng, score, n=3000):
    x = rng.normal(size=(n, 2))
    action = (rng.random(n) < 1 / (1 + np.exp(-score(x)))).astype(int)
    return pd.DataFrame(x).add_prefix("state_").assign(action=action, reward=rng.normal(score(x)))


def test_poor_overlap_is_never_reliable(rng):
    good, poor = (observational(rng, lambda x, k=k: k * x[:, 0]) for k in (0.7, 3))
    fine = evaluate(good, always(1), markov=True)
    assert fine.verdict == "reliable" and fine.overlap["share_under_2%"].max() == 0
    assert fine.balance.before["state_0"] > 0.2 > 0.1 > fine.balance.after.abs().max()
    report = evaluate(poor, always(1), markov=True)
    assert report.verdict != "reliable" and report.overlap["share_under_2%"].min() > 0.05


def test_two_models_that_miss_the_same_pattern_are_caught(rng):
    log = observational(rng, lambda x: np.sign(x[:, 0] * x[:, 1]))
    linear = {"behavior_model": LogisticRegression(), "value_model": Ridge()}
    fooled = evaluate(log, always(1), markov=True, **linear)
    assert fooled.interval[0] > 0.2 and "hidden_pattern" in codes(fooled)
    chosen = evaluate(log, always(1), markov=True)
    assert abs(chosen.value) < 0.12 and "boosted trees" in " ".join(chosen.notes)


def noise(rng, n, *, coarse):
    frame = pd.DataFrame({"action": rng.integers(3, size=n), "behavior_prob": 1 / 3})
    if coarse:
        return frame.assign(state=rng.integers(150, size=n), reward=rng.integers(2, size=n))
    return frame.assign(
        state_0=rng.normal(size=n), state_1=rng.normal(size=n), reward=rng.normal(size=n)
    )


def seen(log, policy):
    return evaluate(log, policy, estimators=["wis"]).diagnostics["trained_on"]


@pytest.mark.parametrize(("n", "coarse"), [(1000, False), (30_000, False), (1000, True)])
def test_a_policy_knows_the_episodes_that_it_was_trained_on(n, coarse, rng, tmp_path):
    old, new = noise(rng, n, coarse=coarse), noise(rng, n, coarse=coarse)
    orlbook.train("cql", old, steps=2, hidden_sizes=(4,), progress=False, out=tmp_path)
    policy = orlbook.load_policy(tmp_path)
    old.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", float_format="%.12g")
    report = evaluate(tmp_path / "log.csv", policy, estimators=["wis"])
    assert report.verdict == "caution" and "trained_on_this_log" in codes(report)
    assert report.diagnostics["trained_on"] > 0.99
    assert seen(pd.concat([old[: n // 2], new[: n // 2]]), policy) >= 0.47
    assert [seen(noise(rng, n, coarse=coarse), policy) for _ in range(10)] == [0] * 10
    if not coarse:
        assert seen(pd.concat([old[: n // 100], new]), policy) == pytest.approx(0.01, abs=0.004)
    assert (tmp_path / "policy.npz").stat().st_size < 150_000


@pytest.mark.parametrize("change", ["cents", "cost", "digits", "pairs"])
def test_training_rows_are_known_in_another_guise(change, rng):
    old = noise(rng, 1000, coarse=False)
    policy = orlbook.train("cql", old, steps=2, hidden_sizes=(4,), progress=False)
    log = {
        "cents": old.assign(reward=100 * old.reward),
        "cost": old.assign(reward=old.reward - 0.01),
        "digits": old.round(6),
        "pairs": old.assign(episode=old.index // 2),
    }[change]
    report = evaluate(log, policy, gamma=1, estimators=["wis"])
    assert report.diagnostics["trained_on"] > 0.95 and report.verdict != "reliable"


def offers(rng, n, *, barred, uneven=False):
    frame = pd.DataFrame({"age": rng.uniform(20, 80, n), "plan": rng.choice(["a", "b", "c"], n)})
    probs = rng.uniform(1, 2, (n, 3)) if uneven else np.ones((n, 3))
    probs[barred(frame), 2] = 0
    probs /= probs.sum(1, keepdims=True)
    action = (rng.random((n, 1)) > probs.cumsum(1)[:, :2]).sum(1)
    return frame.assign(
        action=action, reward=rng.normal(size=n), behavior_prob=probs[frame.index, action]
    )


@pytest.mark.parametrize("n", [3000, 50_000])
@pytest.mark.parametrize("barred", [lambda x: x.age < 24, lambda x: (x.plan == "b") & (x.age > 68)])
def test_a_segment_that_was_never_offered_the_action_is_found(barred, n, rng):
    frame = offers(rng, n, barred=barred)
    log = orlbook.read_log(frame, columns={"state": ["age", "plan"]})
    report = evaluate(log, always(2), estimators=["wis"])
    assert report.verdict == "unsupported" and "no_support" in codes(report)
    assert report.diagnostics["unsupported_mass"] == pytest.approx(barred(frame).mean(), rel=0.25)
    careful = evaluate(log, lambda x: np.where(barred(x), 0, 2), estimators=["wis"])
    assert careful.verdict == evaluate(log, always(1), estimators=["wis"]).verdict == "reliable"


@pytest.mark.parametrize("state", [["age", "band"], "band"])
def test_a_hole_that_the_probabilities_cannot_prove_still_withholds_trust(state, rng):
    frame = offers(rng, 3000, barred=lambda x: x.age < 24, uneven=True)
    frame["band"] = np.where(frame.age < 24, "young", "older")
    report = evaluate(
        orlbook.read_log(frame, columns={"state": state}), always(2), estimators=["wis"]
    )
    assert report.verdict == "caution" and "unseen_actions" in codes(report)


def test_a_segment_of_a_few_rows_shows_in_the_other_actions_probabilities(rng):
    """Some twenty rows without the action would be no surprise in themselves."""
    for barred, share in (lambda x: x.age < 22, 1 / 30), (lambda x: x.age < 0, 0):
        frame = offers(rng, 600, barred=barred)
        log = orlbook.read_log(frame, columns={"state": ["age", "plan"]})
        effect = evaluate(log, always(2), estimators=["wis"]).diagnostics["unseen_effect"]
        assert effect == pytest.approx(2 * share, rel=0.6)


def test_groups_of_very_unequal_size_are_covered(rng):
    missed = 0
    for _ in range(400):
        group = np.repeat(np.arange(12), 1 + rng.lognormal(2, 1.5, 12).astype(int))
        reward = rng.normal(rng.normal(size=12)[group], 0.5)
        log = orlbook.Log(
            offsets=torch.arange(len(group) + 1),
            action=torch.zeros(len(group), dtype=torch.long),
            reward=torch.tensor(reward),
            terminated=torch.ones(len(group), dtype=torch.bool),
            truncated=torch.zeros(len(group), dtype=torch.bool),
            group=torch.tensor(group),
        )
        low, high = ope.Bootstrap(log, rng, n_resamples=300).interval(
            ope.Estimate.of_mean(log.reward)
        )
        missed += not low <= 0 <= high
    assert missed <= 28  # 5% and two standard errors; without the allowance about 55 miss
