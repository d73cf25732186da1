import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook import InputError, tasks

TASK = tasks.graph(3, behavior=0.5, slip=0.1)
OPTIONS = {"gamma": TASK.gamma, "estimators": ["pdwis"]}


def candidates(*shares):
    return {f"up {share}": tasks.graph(3, target=share).target for share in shares}


def test_candidates_come_in_their_true_order_with_the_values_of_evaluate(rng):
    log, policies = TASK.collect(500, rng), candidates(0.3, 0.8, 0.55)
    table = orlbook.rank(log.to_frame(), policies, gamma=TASK.gamma, seed=3)
    assert list(table.index) == ["up 0.8", "up 0.55", "up 0.3"]
    assert table["rank"].tolist() == [1, 2, 3]
    alone = orlbook.evaluate(log, policies["up 0.3"], gamma=TASK.gamma, seed=3)
    found = table.loc["up 0.3", ["value", "low", "high", "difference"]].tolist()
    assert found == pytest.approx([alone.value, *alone.interval, alone.difference.value])
    assert table.gap_low.isna().tolist() == [True, False, False]


def test_pairing_separates_policies_whose_own_intervals_overlap(rng):
    table = orlbook.rank(TASK.collect(500, rng), candidates(0.6, 0.61), **OPTIONS)
    leader, second = table.iloc[0], table.iloc[1]
    assert second.high > leader.low
    assert 0 < second.gap_low < leader.value - second.value < second.gap_high


@pytest.mark.slow
def test_equally_good_policies_are_seldom_told_apart(rng):
    # Every policy is worth zero, so each gap that looks real is a false alarm.
    world = tasks.graph(3, slip=0.5).mdp
    policies = {k: tasks.random_policy(world, rng, concentration=4) for k in range(6)}
    logs = (tasks.collect(world, world.uniform_policy(), 100, rng) for _ in range(60))
    alarms = [(orlbook.rank(log, policies, **OPTIONS).gap_low > 0).any() for log in logs]
    assert sum(alarms) <= 7  # the 99th percentile at a rate of 5%


def test_an_unsupported_candidate_comes_last_and_has_no_value(rng):
    log = tasks.graph(3, behavior=0.0).collect(100, rng)
    table = orlbook.rank(log, candidates(1.0, 0.0), **OPTIONS)
    assert list(table.index) == ["up 0.0", "up 1.0"]
    last = table.iloc[-1]
    assert last.verdict == "unsupported" and pd.isna(last["rank"]) and np.isnan(last.value)


def test_a_mistake_names_the_candidate(rng):
    log = TASK.collect(20, rng)
    with pytest.raises(InputError, match="'typo'.*sum to 1"):
        orlbook.rank(log, candidates(0.5) | {"typo": np.ones((6, 2))}, **OPTIONS)
    for policies in {}, [TASK.target]:
        with pytest.raises(InputError, match="at least one name"):
            orlbook.rank(log, policies, **OPTIONS)


def test_a_tuple_of_settings_may_name_a_candidate(rng):
    policies = dict(zip([("up", 0.3), ("up", 0.8)], candidates(0.3, 0.8).values(), strict=True))
    table = orlbook.rank(TASK.collect(200, rng), policies, **OPTIONS)
    assert list(table.index) == [("up", 0.8), ("up", 0.3)]


@pytest.mark.slow
def test_a_gap_without_an_interval_is_no_clear_lead(rng, tmp_path):
    frame = TASK.collect(200, rng).to_frame().assign(site="only")
    log, page = orlbook.read_log(frame, columns={"group": "site"}), tmp_path / "ranking.html"
    table = orlbook.rank(log, candidates(0.6, 0.61), report=page, **OPTIONS)
    assert table["rank"].tolist() == [1, 2] and table.gap_low.isna().all()
    assert f"is not clearly ahead of {table.index[1]}" in page.read_text(encoding="utf-8")
