"""Tables that an export, a join or a filter has spoiled, each beside its clean twin."""

import numpy as np
import pandas as pd
import pytest

from orlbook import always, evaluate, read_log
from orlbook.evaluation.audit import audit


def found(table, **columns):
    findings = audit(read_log(table, columns=columns)).findings
    return {reason.code: reason.numbers.get("column") for reason in findings}


def campaign(rng, n=1500):
    table = pd.DataFrame({"state_0": rng.normal(size=n), "action": rng.integers(2, size=n)})
    return table.assign(behavior_prob=0.5, reward=rng.normal(50 + 5 * table.state_0, 8).round(2))


def visits(rng, n=500):
    """Four visits at most, a month apart. One in ten is the last."""
    ends = (rng.random((n, 4)) < 0.1) | (np.arange(4) == 3)
    episode, t = np.nonzero(ends.cumsum(1) - ends == 0)
    day = rng.integers(200, size=n)[episode] + 30 * t
    table = pd.DataFrame({"episode": episode, "t": t + 1, "terminated": ends[episode, t]})
    table["seen"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    draws = {name: rng.integers(2, size=len(t)) for name in ("state", "action")}
    return table.assign(**draws, behavior_prob=0.5, reward=rng.normal(2, 1, len(t)))


@pytest.mark.parametrize("column", ["reward", "state_0"])
@pytest.mark.parametrize("code", [-999, 999_999])
def test_a_code_for_a_missing_value_is_named(column, code, rng):
    table = campaign(rng)
    assert not found(table)
    table[column] = table[column].mask(rng.random(len(table)) < 0.04, code)
    assert found(table) == {"wild_cell": column}


def test_a_price_of_999_and_a_jackpot_are_no_codes(rng):
    table, rare = campaign(rng), rng.random(1500) < 0.04
    assert not found(table.assign(reward=rng.choice([0, 19, 49, 999], 1500)))
    assert not found(table.assign(reward=table.reward.mask(rare, 5000)))


def test_a_column_that_gives_the_reward_away_is_named(rng):
    table = campaign(rng).assign(reward=1.0 * (rng.random(1500) < 0.2))
    spend = table.reward * rng.uniform(20, 900, 1500)
    for told in spend, -spend, spend - rng.random(1500):
        assert found(table.assign(state_1=told)) == {"reward_in_state": "state_1"}
    assert not found(table.assign(state_1=spend + rng.normal(0, 50, 1500)))


def test_rows_that_a_join_has_copied_are_counted_even_in_groups(rng):
    table = campaign(rng).assign(customer=np.arange(1500))
    joined = table.loc[table.index.repeat(1 + (table.reward > 60))]
    (reason,) = audit(read_log(joined, group="customer")).findings
    assert reason.code == "copied_rows"
    assert reason.numbers["count"] == pytest.approx(len(joined) - 1500, abs=10)


def test_rows_that_agree_by_chance_are_no_copies(rng):
    table = campaign(rng, 20_000)
    assert not found(table.assign(state_0=table.state_0.round(), reward=table.reward.round(1)))
    spends = rng.random(20_000) < 0.02
    assert not found(table.assign(state_0=table.state_0.round(2), reward=table.reward * spends))


def test_a_total_on_every_row_of_its_episode_is_named(rng):
    table = visits(rng)
    total = table.groupby("episode").reward.transform("sum")
    assert found(table.assign(reward=total)) == {"copied_rewards": "reward"}
    assert not found(table.assign(reward=total * table.terminated))
    assert not found(table.assign(reward=-1.0))


def test_filtered_steps_and_split_episodes_are_noticed_and_irregular_days_are_not(rng):
    table = visits(rng).drop(columns="seen")
    split = table.assign(episode=np.where(table.t < 3, "P", "p") + table.episode.astype(str))
    some = table[rng.random(len(table)) < 0.8]
    for spoiled in some, table[table.t != 2], split:
        assert found(spoiled) == {"missing_steps": "t"}
    assert not found(table)
    for name in "day", "AgeInYears", "visit_date", "timestamp", "weekday", "MINUTES":
        assert not found(some.rename(columns={"t": name}), t=name)
    for name in "stage", "page", "section", "update", "timestep", "Time Step":
        assert found(some.rename(columns={"t": name}), t=name) == {"missing_steps": name}
    assert not found(table.assign(t=rng.integers(1, 30, len(table)).cumsum()))


def test_episodes_that_the_end_of_the_log_cuts_short_are_noticed(rng):
    table = visits(rng)
    cut = table[table.seen < "2024-07-01"]
    assert found(cut) == found(cut.drop(columns="terminated")) == {"unfinished_episodes": "seen"}
    assert not found(table.drop(columns="terminated"))
    last = ~cut.episode.duplicated(keep="last")
    assert not found(cut.assign(truncated=last & ~cut.terminated))
    beyond = evaluate(cut, always(1), gamma=0.9, horizon="infinite", markov=True)
    assert "unfinished_episodes" not in [reason.code for reason in beyond.findings]


@pytest.mark.parametrize(("factor", "since"), [(100, 1000), (0, 1300)])
def test_a_change_of_unit_and_pending_zeros_are_no_trend(factor, since, rng):
    table = campaign(rng)
    assert not found(table.assign(reward=table.reward * np.linspace(1, 3, 1500)))
    table.loc[since:, "reward"] *= factor
    assert found(table) == {"reward_break": ""}


def test_an_unused_confounder_is_doubted_unless_the_propensities_come_from_a_design(rng):
    table = campaign(rng).assign(price=rng.normal(size=1500), age=rng.normal(size=1500))
    table["reward"] += 8 * table.price
    assert not found(table, behavior_prob=None) and not audit(read_log(table)).notes
    table["action"] = 1 * (rng.normal(table.price + table.age) > 0)
    shares = table.action.map(table.action.value_counts(normalize=True))
    assert found(table, behavior_prob=None) == {"left_out": "price"}
    assert found(table.assign(behavior_prob=shares)) == {"left_out": "price"}
    assert not found(table, state=["state_0", "price"], behavior_prob=None)
    report = evaluate(table, always(1), estimators=["wis"])
    assert not report.findings and "'price'" in report.notes[0]


def test_dates_in_the_state_do_not_make_fixed_propensities_a_bandits(rng):
    table = campaign(rng, 3000).assign(day=(np.arange(3000) // 250).astype(str))
    second = np.where(np.abs(table.state_0) > 0.7, 0.8, 0.2)
    table["action"] = 1 * (rng.random(3000) < second)
    table["behavior_prob"] = np.where(table.action, second, 1 - second)
    table = table.rename(columns={"day": "state_1"}).assign(state_1=lambda t: "d" + t.state_1)
    assert not audit(read_log(table)).learning
