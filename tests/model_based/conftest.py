import numpy as np
import pytest
import torch

from orlbook import Log
from orlbook.model_based import fit_ensemble

NOISE, LENGTH = 0.1, 10


def _drift(n_episodes, seed=0, *, stop=False):
    """s' = 0.8 s + (a, -a) + noise, and r = s_0 + a. With `stop`, episodes end once s'_0 > 1."""
    rng = np.random.default_rng(seed)
    state, steps = rng.uniform(-1, 1, (n_episodes, 2)), []
    for _ in range(LENGTH):
        action = rng.uniform(-1, 1, (n_episodes, 1))
        next_state = 0.8 * state + action * [1, -1] + NOISE * rng.normal(size=state.shape)
        steps.append((state, action, state[:, 0] + action[:, 0], next_state))
        state = next_state
    columns = [torch.tensor(np.stack(x, 1)) for x in zip(*steps, strict=True)]
    ends = (columns[3][..., 0] > 1) & stop
    live = ends.cumsum(1) - ends.long() == 0
    rows = dict(zip(("state", "action", "reward", "next_state"), columns, strict=True))
    rows |= {"terminated": ends, "truncated": (torch.arange(LENGTH) == LENGTH - 1) & ~ends}
    offsets = torch.nn.functional.pad(live.sum(1).cumsum(0), (1, 0))
    return Log(offsets=offsets, **{name: x[live] for name, x in rows.items()})


def _fit(log, seed=0, **options):
    small = {"n_members": 3, "n_candidates": 4, "hidden_sizes": (32,), "batch_size": 128}
    return fit_ensemble(log, np.random.default_rng(seed), **small | {"steps": 2000} | options)


@pytest.fixture(scope="session")
def drift():
    return _drift


@pytest.fixture(scope="session")
def fit():
    return _fit


@pytest.fixture(scope="session")
def model():
    return _fit(_drift(500))


@pytest.fixture(scope="session")
def stopping_model():
    return _fit(_drift(1000, stop=True))
