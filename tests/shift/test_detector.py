from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, read_log, tasks
from orlbook.shift import Detector


def drifting(rng, n_episodes, *, start=0.0, gain=0.1):
    """Episodes that stay near their own start, so that their steps are far from independent."""
    action = rng.normal(size=(n_episodes, 6))
    steps = gain * action + rng.normal(0, 0.01, action.shape)
    state = rng.normal(start, 1, (n_episodes, 1)) + steps.cumsum(1) - steps
    columns = {"state_0": state.ravel(), "action_0": action.ravel(), "reward": 0.0}
    return read_log(pd.DataFrame(columns | {"episode": np.arange(n_episodes).repeat(6)}))


@pytest.mark.parametrize("watch", ["states", "dynamics"])
def test_the_false_alarm_rate_is_the_one_asked_for(watch, rng):
    pool = drifting(rng, 2000)
    rates = []
    for _ in range(60):
        episodes = rng.permutation(2000)
        detector = Detector(pool.select(episodes[:18]), rng, watch=watch, false_alarm_rate=0.2)
        rates.append(detector.alarms(pool.select(episodes[18:70])).double().mean())
    assert abs(np.mean(rates) - 0.2) < 4 * np.std(rates) / 60**0.5


def test_each_detector_catches_its_own_shift(rng):
    log, moved, stronger = (
        drifting(rng, 200),
        drifting(rng, 50, start=8),
        drifting(rng, 50, gain=0.2),
    )
    states, dynamics = (Detector(log, rng, watch=watch) for watch in ("states", "dynamics"))
    assert states.alarms(moved).all() and dynamics.alarms(stronger).double().mean() > 0.9
    assert states.alarms(stronger).double().mean() < 0.3
    assert states.p_values(moved).max().item() == pytest.approx(1 / 101)


def test_numbered_states_are_scored_by_their_counts(rng):
    mdp, other = (tasks.random_mdp(6, 2, rng, concentration=0.2) for _ in range(2))
    log, same, changed = (
        tasks.collect(x, mdp.uniform_policy(), 200, rng, horizon=20) for x in (mdp, mdp, other)
    )
    dynamics = Detector(log, rng, watch="dynamics")
    assert dynamics.alarms(same).double().mean() < 0.15 and dynamics.alarms(changed).all()
    assert Detector(log, rng).alarms(replace(same, state=same.state + 6)).all()


def test_tied_scores_raise_no_alarm(rng):
    log = read_log(pd.DataFrame({"state": ["ward"] * 40, "action": 0, "reward": 0.0}))
    assert (Detector(log, rng).p_values(log) == 1).all()


def test_what_cannot_be_calibrated_is_refused(rng):
    log = drifting(rng, 40)
    with pytest.raises(InputError, match="needs 38 independent episodes.* has 10"):
        Detector(replace(log, group=torch.arange(40) // 4), rng)
    with pytest.raises(InputError, match="false_alarm_rate"):
        Detector(log, rng, false_alarm_rate=5)
    with pytest.raises(InputError, match="other states"):
        Detector(log, rng).alarms(replace(log, state=log.state.repeat(1, 2)))
