import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook.fitting.encoder import Encoder, tame_range


def encoded(frame, state):
    log = orlbook.read_log(frame.assign(action=0, reward=0), columns={"state": state})
    return Encoder.fit(log.state_space, log.state), log


def test_the_encoding_of_numbers_missing_values_and_labels():
    frame = pd.DataFrame({"z": [1, 3, None, 2], "p": ["b", "a", None, "b"]})
    encoder, log = encoded(frame, ["z", "p"])
    z = 1.5**0.5
    expected = [[-z, 0, 1, 0, 0], [z, 0, 0, 1, 0], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0]]
    torch.testing.assert_close(encoder(log.state), torch.tensor(expected))
    new = log.state_space.from_frame(pd.DataFrame({"p": ["c"], "other": 1, "Z": ["2"]}))
    assert encoder(new).tolist() == [[0] * 5] and encoder.unfamiliar(new) == {"p": 1}


@pytest.mark.parametrize("wild", [[-3.4e38], [2147483647] * 2, [-999] * 60, [1e300, 9999]])
def test_wild_cells_do_not_set_the_scale(wild, rng):
    frame = pd.DataFrame({"x": rng.normal(size=3000), "z": rng.normal(size=3000)})
    frame.loc[: len(wild) - 1, "x"], frame.loc[2990:, "x"] = wild, np.nan
    encoder, log = encoded(frame, ["x", "z"])
    inputs = encoder(log.state)
    assert inputs[len(wild) :, 0].std() > 0.5 and inputs.abs().max() < 10
    assert inputs[2990:, 2].all() and encoder.limits[:, 1].isinf().all()


def test_long_tails_rare_flags_and_mostly_zero_amounts_are_not_wild(rng):
    n = 20_000
    columns = [rng.lognormal(0, 3, n), rng.standard_t(2, n), rng.random(n) < 2e-4, np.zeros(n)]
    columns += [(rng.random(n) < 0.01) * rng.lognormal(4, 1, n), np.full(n, np.nan)]
    assert tame_range(torch.tensor(np.column_stack(columns))) is None


def test_a_clone_is_not_blinded_by_two_wild_cells(rng, tmp_path):
    frame = pd.DataFrame({"x": rng.normal(size=1000), "z": rng.normal(size=1000), "reward": 0})
    frame["action"] = np.where(frame.x > 0, "a", "b")
    frame.loc[:1, "x"] = 2147483647
    log = orlbook.read_log(frame, columns={"state": ["x", "z"]})
    options = {"steps": 100, "hidden_sizes": (8,), "learning_rate": 0.05, "progress": False}
    orlbook.train("bc", log, **options).save(tmp_path)
    assert (orlbook.load_policy(tmp_path).act(frame) == frame.action).mean() > 0.97


def test_an_id_gets_no_inputs_and_a_recurring_label_does(rng):
    frame = pd.DataFrame({"x": rng.normal(size=400), "id": [f"u{i}" for i in range(400)]})
    frame["store"] = [f"s{i % 100}" for i in range(400)]
    assert encoded(frame, ["x", "id", "store"])[0].size == 1 + 100


def test_a_wild_amount_among_the_actions_is_named(rng):
    frame = pd.DataFrame(
        {"state_0": rng.normal(size=200), "action_0": rng.random(200), "reward": 0}
    )
    frame.loc[7, "action_0"] = 2147483647
    with pytest.raises(orlbook.InputError, match="2147483647 in 'action_0'"):
        orlbook.train("bc", frame, steps=1)
