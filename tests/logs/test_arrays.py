import h5py
import numpy as np
import pytest

from orlbook import InputError, read_log
from orlbook.logs import summarize

STEPS = {
    "observations": np.arange(12, dtype=np.float32).reshape(6, 2),
    "actions": np.zeros((6, 1), np.float32),
    "rewards": np.ones(6),
}


def write(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


@pytest.mark.parametrize("name", ["log.hdf5", "log.npz"])
def test_d4rl_flags_split_episodes_and_an_unflagged_last_one_is_kept(tmp_path, name):
    flags = {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0, 0]}
    log = read_log(write(tmp_path / name, STEPS | flags))
    assert log.lengths.tolist() == [2, 2, 2]
    assert log.terminated.nonzero().flatten().tolist() == [1]
    assert log.truncated.nonzero().flatten().tolist() == [3, 5]
    assert log.has_next.tolist() == [True, False] * 3
    assert log.next_state[2].tolist() == [6, 7]
    assert not log.discrete_actions


def test_d3rlpys_own_boundaries_win_over_its_terminal_flags(tmp_path):
    flags = {"terminals": [0, 1, 1, 0, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 1]}
    log = read_log(write(tmp_path / "log.h5", STEPS | flags | {"discrete_action": True}))
    assert log.returns().tolist() == [3, 3]
    assert log.discrete_actions
    assert "boundaries were kept" in log.notes[0]


def test_minari_episodes_are_in_numeric_order_and_dict_spaces_are_joined(tmp_path):
    arrays = {}
    for number in 1, 10, 2:
        episode = {
            "observations/goal": np.full((3, 1), 0.5),
            "observations/place": np.arange(3.0)[:, None],
            "actions": [0, 1],
            "rewards": [number, 0.0],
            "terminations": [False, number == 2],
            "truncations": [False, number != 2],
        }
        arrays |= {f"episode_{number}/{name}": values for name, values in episode.items()}
    write(tmp_path / "set" / "data" / "main_data.hdf5", arrays)
    log = read_log(tmp_path / "set")
    assert log.returns().tolist() == [1, 2, 10]
    assert log.next_state[:2].tolist() == [[0.5, 1], [0.5, 2]]
    assert log.terminated[log.last].tolist() == [False, True, False]


def test_nothing_is_unpickled(tmp_path):
    path = write(tmp_path / "log.npz", STEPS | {"rewards": np.array([{}] * 6)})
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        read_log(path)


def test_bad_arrays_get_a_message(tmp_path):
    with pytest.raises(InputError, match="'actions' has 5 rows"):
        read_log(write(tmp_path / "a.h5", STEPS | {"actions": np.zeros(5)}))
    with pytest.raises(InputError, match=r"b.h5, column 'rewards', row 3"):
        read_log(write(tmp_path / "b.h5", STEPS | {"rewards": [0, 0, 0, np.nan, 0, 0]}))


def test_a_declared_size_beyond_the_limit_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for name in STEPS:
            file.create_dataset(name, (10**11,), "f4", chunks=(1024,))
    with pytest.raises(InputError, match="100,000,000,000 rows"):
        read_log(tmp_path / "log.h5")


@pytest.mark.parametrize(
    ("path", "episodes", "steps", "terminated", "mean_return"),
    [
        ("d3rlpy_h5/cartpole_v1.1.0.h5.gz", 1582, 99_866, 1448, 63.13),
        ("d3rlpy_h5/pendulum_v1.1.0.h5", 500, 99_500, 0, -180.48),
        ("minari/D4RL/door/human-v2", 25, 6729, 0, 802.81),
    ],
)
def test_public_data_sets(outside_data, path, episodes, steps, terminated, mean_return):
    summary = summarize(read_log(outside_data / path))
    assert (summary["n_episodes"], summary["n_steps"]) == (episodes, steps)
    assert (summary["n_terminated"], summary["n_truncated"]) == (terminated, episodes - terminated)
    assert summary["mean_return"] == pytest.approx(mean_return, abs=0.005)
