"""A table as an analyst has it: named columns of every kind, gaps, and a mask."""

import numpy as np
import pandas as pd
import pytest

import orlbook

STATE = ["age", "plan", "nps", "urban"]


@pytest.fixture
def customers():
    """Calls pay the young, mail pays gold plans, and only those with a phone can be called."""

    def make(n=240, seed=0, length=2):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {
                "customer": np.arange(n) // length,
                "week": np.arange(n) % length,
                "age": rng.uniform(20, 80, n).round(1),
                "plan": rng.choice(["basic", "gold", "trial"], n).astype(object),
                "nps": np.where(rng.random(n) < 0.2, np.nan, rng.integers(11, size=n)),
                "urban": rng.choice(["no", "yes"], n),
                "has_phone": rng.random(n) < 0.6,
            }
        )
        frame.loc[rng.random(n) < 0.1, "plan"] = None
        choices = np.where(frame.has_phone, 3, 2)
        offer = np.array(["none", "mail", "call"])[rng.integers(choices)]
        gain = 2.0 * (offer == "call") * (frame.age < 50) + (offer == "mail") * (
            frame.plan == "gold"
        )
        spend = gain + rng.normal(0, 0.3, n)
        ends = frame.week == length - 1
        return frame.assign(offer=offer, spend=spend, behavior_prob=1 / choices, terminated=ends)

    return make


@pytest.fixture
def read():
    def from_table(frame, state=STATE, *, masked=True, **options):
        columns = {"episode": "customer", "t": "week", "state": state, "action": "offer"}
        columns |= {"reward": "spend"} | ({"allowed_call": "has_phone"} if masked else {})
        return orlbook.read_log(frame, columns=columns, **options)

    return from_table


@pytest.fixture
def quick():
    def train(algorithm, log, steps=20, **settings):
        options = {"hidden_sizes": (16,), "batch_size": 64, "progress": False} | settings
        return orlbook.train(algorithm, log, steps=steps, **options)

    return train
