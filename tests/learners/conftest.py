import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import read_log
from orlbook.learners import Run

PUBLISHED = {"published": True, "learning_rate": 1e-3}
# Every learner, and every form of it that has code of its own. On uniform actions CQL's penalty
# cannot fall below log 2, so a lower threshold would drive its weight up without end.
FORMS = {
    "bc": ("bc", False, {}),
    "filtered-bc": ("filtered_bc", False, {"top_share": 0.5}),
    "bcq": ("bcq", False, {"n_deployed_samples": 5}),
    "rebrac": ("rebrac", False, {}),
    "sac": ("sac", False, {}),
    "bear": ("bear", False, {}),
    "bear-best-draw": ("bear", False, {"n_deployed_samples": 4}),
    "abm": ("abm", False, {}),
    "abm-plain": ("abm", False, {"prior": "plain"}),
    "awac": ("awac", False, {}),
    "td3bc": ("td3bc", False, {}),
    "iql": ("iql", False, {}),
    "cql": ("cql", False, {}),
    "cql-rho": ("cql", False, {"variant": "rho"}),
    "cql-lagrange": ("cql", False, {"penalty_threshold": 1.0, "learn_entropy_weight": True}),
    "cql-published": ("cql", False, PUBLISHED | {"warm_up": 4, "n_action_samples": 2}),
    "bear-published": ("bear", False, PUBLISHED | {"warm_up": 4, "generator_sizes": (8,)}),
    "awac-published": ("awac", False, PUBLISHED),
    "iql-published": ("iql", False, PUBLISHED | {"n_step": 2, "n_critics": 3}),
    "td3bc-published": ("td3bc", False, PUBLISHED),
    "calql": ("calql", False, {}),
    "edac": ("edac", False, {"n_critics": 3}),
    "one-step": ("one_step", False, {}),
    "dt": ("dt", False, {"context": 3}),
    "fql": ("fql", False, {"flow_steps": 3}),
    "discrete-one-step": ("one_step", True, {}),
    "discrete-dt": ("dt", True, {"context": 3}),
    "discrete-bc": ("bc", True, {}),
    "discrete-filtered-bc": ("filtered_bc", True, {"top_share": 0.5}),
    "discrete-bcq": ("bcq", True, {}),
    "discrete-awac": ("awac", True, {}),
    "discrete-iql": ("iql", True, {}),
    "discrete-cql": ("cql", True, {}),
    "discrete-cql-rho": ("cql", True, {"variant": "rho"}),
    "discrete-cql-lagrange": ("cql", True, {"penalty_threshold": 1.0}),
}


@pytest.fixture(params=FORMS)
def form(request):
    """(algorithm, whether actions are discrete, settings)"""
    return FORMS[request.param]


@pytest.fixture
def noise_frame():
    """Makes 20 terminating episodes of 5 steps with nothing in them to learn."""

    def make(*, discrete=False, seed=0):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=["state_0", "state_1", "reward"])
        frame["episode"], frame["terminated"] = np.arange(100) // 5, np.arange(100) % 5 == 4
        if discrete:
            return frame.assign(action=rng.integers(3, size=100))
        return frame.assign(action_0=rng.uniform(-1, 1, 100), action_1=rng.uniform(2, 6, 100))

    return make


@pytest.fixture
def small_run(form, noise_frame):
    algorithm, discrete, settings = form
    log = read_log(noise_frame(discrete=discrete))

    def make(**options):
        return Run(algorithm, log, hidden_sizes=(8,), batch_size=16, **settings | options)

    return make


@pytest.fixture
def same_weights():
    def compare(first, second):
        a, b = (run.learner.state_dict() for run in (first, second))
        return all(torch.equal(a[name], b[name]) for name in a)

    return compare
