from dataclasses import replace

import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, ope, tasks

TASK = tasks.graph(3, behavior=0.5, target=0.7, slip=0.1, reward_noise=0.5)
OPTIONS = {"gamma": TASK.gamma, "estimators": ["pdis"]}


def test_a_large_pilot_plans_the_size_that_the_exact_variance_asks_for(rng):
    variance = ope.pdis_variance(TASK.mdp, TASK.behavior, TASK.target, gamma=TASK.gamma)
    plan = orlbook.plan_episodes(TASK.collect(5000, rng), TASK.target, width=0.02, **OPTIONS)
    assert plan.n_without_margin == pytest.approx(float(variance) * (2 * 1.96 / 0.02) ** 2, rel=0.2)
    assert 1 < plan.n_episodes / plan.n_without_margin < 1.25
    assert f"Log {plan.n_episodes:,} episodes" in str(plan) and not plan.warnings


@pytest.mark.slow
def test_the_planned_size_gives_the_width_in_four_runs_of_five(rng):
    widths = []
    for _ in range(60):
        plan = orlbook.plan_episodes(TASK.collect(100, rng), TASK.target, width=0.5, **OPTIONS)
        low, high = orlbook.evaluate(
            TASK.collect(plan.n_episodes, rng), TASK.target, **OPTIONS
        ).interval
        widths.append(high - low)
    widths = torch.tensor(widths)
    assert (widths <= 0.5).double().mean() >= 0.8
    assert widths.median() > 0.35  # under twice the episodes needed


def test_copies_of_an_episode_in_one_group_are_no_new_evidence(rng):
    log = TASK.collect(200, rng)
    copied = torch.arange(200).repeat(5)
    plans = [
        orlbook.plan_episodes(pilot, TASK.target, width=0.1, **OPTIONS).n_episodes
        for pilot in (log, replace(log.select(copied), group=copied))
    ]
    assert plans[1] == pytest.approx(5 * plans[0], rel=0.02)


def test_a_pilot_that_is_large_enough_is_not_scaled_down(rng):
    plan = orlbook.plan_episodes(TASK.collect(200, rng), TASK.target, width=50, **OPTIONS)
    assert plan.n_episodes == 200 and "already large enough" in plan.warnings[-1]


def test_the_pilots_own_doubts_are_passed_on(rng):
    plan = orlbook.plan_episodes(TASK.collect(25, rng), TASK.target, width=0.1, **OPTIONS)
    assert "small_sample" in [x.code for x in plan.pilot.findings if str(x) in plan.warnings]


def test_a_pilot_that_shows_nothing_gives_no_plan(rng):
    unsupported = tasks.graph(3, behavior=0.0).collect(100, rng)
    with pytest.raises(InputError, match="no interval.*without support"):
        orlbook.plan_episodes(unsupported, TASK.target, width=0.1, **OPTIONS)
    no_clicks = pd.DataFrame({"action": [0, 1] * 50, "reward": 0.0, "behavior_prob": 0.5})
    with pytest.raises(InputError, match="no variation"):
        orlbook.plan_episodes(no_clicks, [[0.6, 0.4]], width=0.1, **OPTIONS)


@pytest.mark.parametrize("changes", [{"width": 0}, {"assurance": 1}, {"assurance": 0.2}])
def test_an_impossible_wish_names_the_argument(changes, rng):
    with pytest.raises(InputError, match=f"^{next(iter(changes))}"):
        orlbook.plan_episodes(TASK.collect(9, rng), TASK.target, **{"width": 1} | OPTIONS | changes)
