import gzip
import re
import zipfile

import h5py
import numpy as np
import pytest

from orlbook import InputError, read_log
from orlbook._utils import limits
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


def flagged(marks, **more):
    """A row for each letter: T is `terminals`, o is `timeouts`, and B is both."""
    marks = list(marks.replace(" ", ""))
    return {
        "observations": np.arange(len(marks), dtype=np.float32)[:, None],
        "actions": np.full((len(marks), 2), 0.5),
        "rewards": np.ones(len(marks)),
        "terminals": np.isin(marks, ["T", "B"]),
        "timeouts": np.isin(marks, ["o", "B"]),
    } | more


def lengths_of(marks):
    return [len(episode) for episode in marks.split()]


@pytest.mark.parametrize(
    "marks",
    [
        "......TTTB ......TTTB",
        "......TTTo ......TTTo",
        ".TTT.....o .TTT.....o",
        "...TT.TT.o .........o ..TTTTTTTB ....",
        "....TTTo ......TTTT.o .....o",
        "....TTT..o ....TTT...",
        "......TT.o .....TT..o",
    ],
)
def test_terminals_that_stay_true_near_a_goal_do_not_end_episodes(tmp_path, marks):
    log = read_log(write(tmp_path / "antmaze.hdf5", flagged(marks)))
    assert log.lengths.tolist() == lengths_of(marks)
    assert "only 'timeouts' ends episodes" in log.notes[0]


@pytest.mark.parametrize(
    "marks",
    [
        "..T ....o ...T ....o",
        "..T T ....o ..T T ....o",
        "..T T T ....o .T ....o",
        "...T T T T ..T",
        "..T T T .o ...T",
        "..B .....o B ...B",
        "T T .T T T .o T .T T T .T .o T",
        "T T T o T T T o",
    ],
)
def test_terminals_that_end_episodes_still_do(tmp_path, marks):
    log = read_log(write(tmp_path / "hopper.hdf5", flagged(marks)))
    assert log.lengths.tolist() == lengths_of(marks)
    assert not log.notes


def test_next_states_show_that_a_run_of_terminals_is_one_of_short_episodes(tmp_path):
    marks = "......T T T o ......T T T o"
    arrays = flagged(marks)
    ends = arrays["terminals"] | arrays["timeouts"]
    arrays["next_observations"] = arrays["observations"] + np.where(ends, 0.5, 1)[:, None]
    assert read_log(write(tmp_path / "a.npz", arrays)).lengths.tolist() == lengths_of(marks)
    arrays["next_observations"] = arrays["observations"] + 1
    assert read_log(write(tmp_path / "b.npz", arrays)).lengths.tolist() == [10, 10]


def test_flags_that_could_mean_either_get_a_note_and_a_way_out(tmp_path):
    arrays = flagged(".....T .o ....T ..o")
    log = read_log(write(tmp_path / "a.npz", arrays))
    assert log.lengths.tolist() == [6, 2, 5, 3]
    assert "every 8 rows" in log.notes[0] and "'episode_terminals'" in log.notes[0]
    arrays["episode_terminals"] = arrays["timeouts"]
    assert read_log(write(tmp_path / "b.npz", arrays)).lengths.tolist() == [8, 8]


@pytest.mark.parametrize("marks", ["..T ....o .T", "......TTTo ......TTTo"])
def test_giving_d4rls_own_names_changes_nothing(tmp_path, marks):
    path = write(tmp_path / "log.hdf5", flagged(marks))
    columns = {
        "state": "observations",
        "action": "actions",
        "reward": "rewards",
        "terminated": "terminals",
        "truncated": "timeouts",
    }
    log, usual = read_log(path, columns=columns), read_log(path)
    assert log.lengths.tolist() == lengths_of(marks)
    assert log.to_frame().equals(usual.to_frame()) and log.notes == usual.notes


LOG_PROBS = "infos/action_log_probs"


@pytest.mark.parametrize("columns", [None, {"behavior_prob": LOG_PROBS}])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_d4rls_log_probabilities_become_behavior_prob(tmp_path, columns, shape):
    arrays = flagged("..o") | {LOG_PROBS: np.log([0.5, 1, 40]).reshape(shape)}
    log = read_log(write(tmp_path / "log.hdf5", arrays), columns=columns)
    assert log.behavior_prob.tolist() == pytest.approx([0.5, 1, 40])
    assert "exponential" in log.notes[0]


@pytest.mark.parametrize(
    ("values", "more", "cause"),
    [
        ([-1, np.nan, -1], {}, "row 1 gives the probability nan"),
        ([-1, -1, -1e4], {}, "row 2 gives the probability 0"),
        ([1e4, -1, -1], {}, "row 0 gives the probability inf"),
        ([-1, 1, -1], {"actions": [0, 1, 0]}, "row 1 gives the probability 2.71"),
        ([0, 0, 0], {}, "placeholder"),
        (-np.ones((3, 2)), {}, "its shape is [3, 2]"),
        ([-1, -1], {}, "its shape is [2]"),
    ],
)
def test_unusable_log_probabilities_are_noted(tmp_path, values, more, cause):
    log = read_log(write(tmp_path / "log.hdf5", flagged("..o", **more) | {LOG_PROBS: values}))
    assert log.behavior_prob is None and cause in log.notes[0]


def test_a_files_own_behavior_prob_wins_over_the_logarithms(tmp_path):
    arrays = flagged(".o", behavior_prob=[0.25, 0.5]) | {LOG_PROBS: [-1, -1]}
    assert read_log(write(tmp_path / "log.h5", arrays)).behavior_prob.tolist() == [0.25, 0.5]


def dump(n_episodes=12, **changes):
    """As d3rlpy 2 writes it. Episode i has i + 1 steps paying i, and terminates if i is odd."""
    arrays = {"num_episodes": n_episodes, "version": "2.1", "columns": ["observations", "actions"]}
    for i in range(n_episodes):
        arrays |= {
            f"observations_{i}": np.arange(2 * i + 2, dtype=np.float32).reshape(-1, 2),
            f"actions_{i}": np.full((i + 1, 1), i % 3),
            f"rewards_{i}": np.full((i + 1, 1), i, np.float32),
            f"terminated_{i}": bool(i % 2),
        }
    return {name: x for name, x in (arrays | changes).items() if x is not None}


def test_a_d3rlpy_2_dump_gives_every_episode_in_order(tmp_path):
    log = read_log(write(tmp_path / "dump.h5", dump()))
    assert log.returns().tolist() == [i * (i + 1) for i in range(12)]
    assert log.terminated.nonzero().flatten().tolist() == log.last[1::2].tolist()
    assert log.truncated.nonzero().flatten().tolist() == log.last[::2].tolist()
    assert log.action[log.first].tolist() == [0, 1, 2] * 4
    assert log.next_state[1].tolist() == [2, 3] and not log.has_next[log.last].any()
    assert log.state.numpy().dtype == np.float32 and log.state_columns is None and not log.notes


def test_a_d3rlpy_2_tuple_of_observations_is_joined_in_order(tmp_path):
    parts = {f"observations_0_{j}": np.full((1, 1 + (j == 0)), j, np.float32) for j in range(12)}
    log = read_log(write(tmp_path / "dump.h5", dump(1, observations_0=None, **parts)))
    assert log.state.tolist() == [[0, *range(12)]]


@pytest.mark.parametrize(
    ("action", "expected"),
    [([2.0], [2]), ([0.5], [[0.5]]), ([-1.0], [[-1.0]]), ([0.0, 1.0], [[0.0, 1.0]])],
)
def test_d3rlpy_2_actions_are_discrete_if_they_could_number_choices(tmp_path, action, expected):
    log = read_log(write(tmp_path / "dump.h5", dump(1, actions_0=[action])))
    assert log.action.tolist() == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards_11": None}, "11 of its 12 episodes"),
        ({"terminated_3": None}, "no array 'terminated_3'"),
        ({"actions_1": [[0]], "actions_2": [[0]] * 4}, "'actions_1' does not have 2 rows"),
    ],
)
def test_an_incomplete_dump_is_called_damaged(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"damaged.*{cause}"):
        read_log(write(tmp_path / "dump.h5", dump(**changes)))


def test_numbered_rewards_alone_do_not_make_a_dump(tmp_path):
    path = write(tmp_path / "log.h5", {"actions": [0, 1], "rewards_0": [1, 2], "rewards_1": [3, 4]})
    assert read_log(path, columns={"reward": "rewards_1"}).reward.tolist() == [3, 4]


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


def test_only_arrays_that_are_columns_of_a_table_keep_their_names(tmp_path):
    path = write(tmp_path / "log.npz", STEPS | {"age": np.arange(6), "dose": np.ones(6)})
    log = read_log(path, columns={"state": ["dose", "age"]})
    assert log.state_space.names == ["dose", "age"]
    assert read_log(path, columns={"state": ["observations", "age"]}).state_columns is None


def test_kinds_make_an_array_of_whole_numbers_one_discrete_action(tmp_path):
    path = write(tmp_path / "log.npz", STEPS | {"actions": [[0, 5], [1, 3]] * 3})
    assert read_log(path).action.shape == (6, 2)
    assert read_log(path, kinds={"action": "label"}).action_labels.tolist() == [[0, 5], [1, 3]]


def test_nothing_is_unpickled(tmp_path):
    path = write(tmp_path / "log.npz", STEPS | {"rewards": np.array([{}] * 6)})
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        read_log(path)


def test_bad_arrays_get_a_message(tmp_path):
    with pytest.raises(InputError, match="'actions' has 5 rows"):
        read_log(write(tmp_path / "a.h5", STEPS | {"actions": np.zeros(5)}))
    with pytest.raises(InputError, match=r"b.h5, column 'rewards', row 3"):
        read_log(write(tmp_path / "b.h5", STEPS | {"rewards": [0, 0, 0, np.nan, 0, 0]}))


@pytest.mark.parametrize(
    ("observations", "cause"),
    [
        (np.zeros((6, 0)), "are empty"),
        (np.zeros(6, "f4,f4"), "records"),
        (np.array([np.zeros(i + 1) for i in range(6)], h5py.vlen_dtype(float)), "varying length"),
    ],
)
def test_states_that_are_no_vectors_get_a_message(tmp_path, observations, cause):
    with pytest.raises(InputError, match=cause):
        read_log(write(tmp_path / "log.h5", STEPS | {"observations": observations}))


def test_text_and_either_byte_order_are_read(tmp_path):
    arrays = {"actions": np.array(["é".encode(), b"x"]), "rewards": np.array([1, 2], ">f4")}
    log = read_log(write(tmp_path / "log.h5", arrays | {"episode": np.array([5, 5], ">i4")}))
    assert log.action_labels[log.action].tolist() == ["é", "x"] and log.returns().tolist() == [3]


@pytest.mark.parametrize("name", ["log.h5", "log.h5.gz", "log.npz"])
@pytest.mark.parametrize("harm", [lambda x: x[: len(x) // 2], lambda x: x[:40] + x[:39:-1]])
def test_a_broken_file_is_called_damaged(tmp_path, name, harm):
    whole = write(tmp_path / name.removesuffix(".gz"), STEPS).read_bytes()
    (tmp_path / name).write_bytes(harm(gzip.compress(whole) if name.endswith(".gz") else whole))
    with pytest.raises(InputError, match=f"{re.escape(name)}.* damaged"):
        read_log(tmp_path / name)


def test_a_gzip_is_not_unpacked_beyond_the_limit(tmp_path, monkeypatch):
    (tmp_path / "log.h5.gz").write_bytes(gzip.compress(bytes(2**23)))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="2,097,152 bytes"):
        read_log(tmp_path / "log.h5.gz")


@pytest.mark.parametrize(
    ("shape", "cause"), [((6, 10**9), "6,000,000,012 values"), ((6, 10**7), "in one step")]
)
def test_an_npz_is_refused_by_its_headers(tmp_path, shape, cause):
    path = write(tmp_path / "log.npz", {name: STEPS[name] for name in ("actions", "rewards")})
    with zipfile.ZipFile(path, "a") as archive, archive.open("observations.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=cause):
        read_log(path)


def test_a_dump_beyond_the_limit_is_refused_unread(tmp_path):
    with h5py.File(write(tmp_path / "dump.h5", dump(2, rewards_1=None)), "a") as file:
        file.create_dataset("rewards_1", (10**11, 1), "f4", chunks=(1024, 1))
    with pytest.raises(InputError, match="100,000,000,001 rows"):
        read_log(tmp_path / "dump.h5")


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


def test_ogbenchs_terminals_cut_its_masks_end_and_its_valids_skip(tmp_path):
    step = np.tile(np.arange(4), 2)
    arrays = flagged("..TT ..TT", valids=step < 3, masks=np.arange(8) != 5)
    del arrays["timeouts"]
    log = read_log(write(tmp_path / "compact.npz", arrays))
    assert log.lengths.tolist() == [3, 2, 1]
    assert log.terminated[log.last].tolist() == [False, True, False]
    assert log.next_state[:, 0].tolist() == [1, 2, 3, 5, 6, 7] and log.has_next.all()
    regular = {name: x[step < 3] for name, x in arrays.items() if name != "valids"}
    assert read_log(write(tmp_path / "a.npz", regular)).truncated.tolist() == log.truncated.tolist()


def test_an_array_of_dones_is_not_passed_over(tmp_path):
    path = write(tmp_path / "log.npz", STEPS | {"dones": [0, 1, 0, 0, 0, 1]})
    with pytest.raises(InputError, match="'dones' looks like 'terminated'"):
        read_log(path)
    assert read_log(path, columns={"terminated": "dones"}).lengths.tolist() == [2, 4]
