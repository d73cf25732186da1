import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, read_log
from orlbook.logs import summarize

VISITS = pd.DataFrame(
    {
        "episode": ["b", "b", "a", "c", "c", "c"],
        "person": [1, 1, 1, 2, 2, 2],
        "state": ["ill", "well", "ill", "ill", "ill", "é"],
        "action": ["None", "=dose", "None", "=dose", "None", "None"],
        "reward": [1.0, 2, -1, 0, 4, 8],
        "terminated": [0, 1, 1, 0, 0, 0],
        "behavior_prob": 0.5,
    }
)


def assert_same(one, other):
    for name in {field.name for field in fields(one)} - {"source", "table"}:
        np.testing.assert_equal(
            np.asarray(getattr(one, name)), np.asarray(getattr(other, name)), name
        )


def test_returns_steps_and_selection():
    log = read_log(VISITS)
    assert log.returns(0.5).tolist() == [-1, 2, 4]
    assert log.t.tolist() == [0, 0, 1, 0, 1, 2]
    assert log.padded(log.reward).tolist() == [[-1, 0, 0], [1, 2, 0], [0, 4, 8]]
    chosen = log.select([2, 0])
    assert chosen.reward.tolist() == [0, 4, 8, -1]
    assert chosen.episode_labels.tolist() == ["c", "a"]


def test_a_saved_log_comes_back_whole(tmp_path):
    log = read_log(VISITS.assign(behavior=1, target_probs=1), group="person")
    assert log.notes
    log.save(tmp_path / "log.npz")
    assert_same(read_log(tmp_path / "log.npz"), log)


def test_a_log_saved_in_format_1_opens():
    assert_same(
        read_log(Path(__file__).with_name("format_1.npz")), read_log(VISITS, group="person")
    )


def test_a_log_from_a_later_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "log.npz", orlbook_log=json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        read_log(tmp_path / "log.npz")


def test_a_frame_round_trips(ragged_task, rng):
    log = read_log(VISITS)
    assert_same(read_log(log.to_frame()), log)
    collected = ragged_task.collect(30, rng)
    assert torch.equal(read_log(collected.to_frame()).next_state, collected.next_state)


def test_the_summary():
    summary = summarize(read_log(VISITS, group="person"))
    expected = {"n_episodes": 3, "n_steps": 6, "n_groups": 2, "n_terminated": 2, "n_truncated": 1}
    assert expected.items() <= summary.items()
    assert summary["mean_return"] == pytest.approx(14 / 3)


@pytest.mark.parametrize("cells", [[0, 1, 2], ["a", "b", "c"], [0.5, 1.5, 2.5]])
def test_a_frame_keeps_the_next_states_that_are_known(cells):
    a, b, c = cells
    rows = {"episode": [1, 1, 2], "state": [a, b, a], "next_state": [b, c, None]}
    log = read_log(pd.DataFrame(rows).assign(action=0, reward=1))
    back = read_log(log.to_frame())
    assert back.has_next.tolist() == [True, True, False]
    assert back.state_space.to_frame(back.next_state).iloc[:2, 0].tolist() == [b, c]


def test_one_position_selects_its_episode():
    assert read_log(VISITS).select(2).reward.tolist() == [0, 4, 8]
