from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from orlbook import InputError, evaluate, tasks
from orlbook.evaluation.verdict import about_the_ensemble, verdict_of

pytestmark = pytest.mark.slow


def value(log, action, **options):
    def policy(state):
        return np.full((len(state), 1), action)

    return evaluate(log, policy, gamma=0.9, estimators=["ensemble"], steps=400, **options)


@pytest.mark.parametrize(("horizon", "n_steps"), [("episode", 10), ("infinite", 200)])
def test_it_finds_the_closed_form_and_is_never_called_reliable(horizon, n_steps, drift):
    """Under a = 0.2 the mean of s_0 goes from its logged start to 1."""
    log, t = drift(300), np.arange(n_steps)
    start = log.state[log.first, 0].mean().item()
    report = value(log, 0.2, horizon=horizon, markov=True)
    assert report.value == pytest.approx((0.9**t * (1.2 + (start - 1) * 0.8**t)).sum(), rel=0.06)
    assert (report.verdict, report.estimator) == ("caution", "ensemble")
    assert report.diagnostics["unknown_mass"] < 0.02


def test_a_policy_that_leaves_the_data_is_noticed(drift):
    """At the very edge of the data, whether it is noticed depends on the ensemble's luck."""
    report = value(drift(300), 2.0)
    assert report.verdict == "unsupported"
    assert "leaves_the_log" in [reason.code for reason in report.findings]


@pytest.mark.parametrize(
    ("share", "warned", "verdict"),
    [(0.01, False, "caution"), (0.1, True, "caution"), (0.3, True, "unsupported")],
)
def test_the_share_of_unknown_steps_sets_the_verdict(share, warned, verdict):
    reasons = list(about_the_ensemble(SimpleNamespace(unknown_mass=share)))
    assert ("leaves_the_log" in [reason.code for reason in reasons]) == warned
    assert verdict_of(reasons) == verdict


def test_a_time_limit_that_is_flagged_as_a_termination_is_still_a_time_limit(drift):
    log = drift(300)
    log = replace(log, reward=torch.ones_like(log.reward))
    flagged = replace(log, terminated=log.truncated, truncated=log.terminated)
    estimate = value(flagged, 0.0).estimates["ensemble"]
    assert estimate.value == pytest.approx((1 - 0.9**10) / 0.1)


def test_terminations_cut_the_return(drift):
    """From any start, a = 0.9 passes s_0 = 1 within three steps."""
    log = drift(500, stop=True)
    report = value(replace(log, reward=torch.ones_like(log.reward)), 0.9)
    assert 1.2 < report.estimates["ensemble"].value < 2


def test_numbered_states_are_refused(rng):
    task = tasks.graph(3)
    with pytest.raises(InputError, match="states that are vectors"):
        evaluate(task.collect(20, rng), task.target, gamma=0.9, estimators=["ensemble"])
