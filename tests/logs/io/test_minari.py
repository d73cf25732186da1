"""Data sets that Minari wrote, in each of its three storages."""

import json
import sys

import h5py
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from orlbook import InputError, read_log
from orlbook._utils import limits

DISCRETE, MULTI = spaces.Discrete(30, start=-15), spaces.MultiDiscrete([9, 9], start=[-1, -1])
STATES, CHOICES = np.arange(8, dtype=np.float32).reshape(4, 2), np.array([0, 1, 0])
PLANE, PIXELS = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 255, (32, 40), np.uint8)


def box(low, high):
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


def composed(space):
    if isinstance(space, tuple):
        return spaces.Tuple(map(composed, space))
    return spaces.Dict({k: composed(x) for k, x in space.items()}) if type(space) is dict else space


def write(folder, storage, states=STATES, actions=CHOICES, seen=PLANE, taken=DISCRETE, n=2, **more):
    """Episodes of three steps, each paying its own number, of which the odd ones terminate."""
    folder.mkdir(exist_ok=True)
    store = MinariStorage.new(
        folder / "data", composed(seen), composed(taken), None, storage, **more
    )
    store.update_episodes(
        EpisodeBuffer(
            observations=states,
            actions=actions,
            rewards=[float(i)] * 3,
            terminations=[False, False, i % 2 == 1],
            truncations=[False, False, i % 2 == 0],
        )
        for i in range(n)
    )
    return folder


@pytest.fixture(params=["hdf5", "arrow", "parquet"])
def storage(request):
    return request.param


def actions_of(log):
    return log.action_space.to_frame(log.action)[:3].to_dict("list")


def test_every_storage_gives_the_same_log(tmp_path, storage):
    log = read_log(write(tmp_path, storage, n=3))
    assert log.returns().tolist() == [0, 3, 6] and log.action.tolist() == [0, 1, 0] * 3
    assert log.state.tolist() == STATES[:3].tolist() * 3
    assert log.next_state.tolist() == STATES[1:].tolist() * 3
    assert log.terminated.nonzero().flatten().tolist() == [5]
    assert log.truncated.nonzero().flatten().tolist() == [2, 8]
    assert log.state.numpy().dtype == np.float32 and not log.notes
    assert log.state_columns is None and log.action_columns is None


def test_a_long_tuple_keeps_its_order_and_keys_sort_as_text(tmp_path, storage):
    states = {"9": np.full(4, -9), "10": np.full(4, -10), "z": tuple(np.full((12, 4), 1).cumsum(0))}
    space = {"9": DISCRETE, "10": DISCRETE, "z": (DISCRETE,) * 12}
    log = read_log(write(tmp_path, storage, states, seen=space))
    assert log.state[0].tolist() == [-10, -9, *range(1, 13)]
    assert log.state.numpy().dtype == np.float64 and log.state_columns is None


def test_boolean_observations_stay_a_nameless_vector(tmp_path, storage):
    log = read_log(write(tmp_path, storage, STATES > 2, seen=spaces.Box(0, 1, (2,), bool)))
    assert log.state[:3].tolist() == [[0, 0], [0, 1], [1, 1]] and log.state_columns is None


def test_text_among_the_observations_is_a_label(tmp_path, storage):
    states = {"at": STATES, "mission": ["go", "go", "stop", "rest"]}
    seen = {"at": PLANE, "mission": spaces.Text(9)}
    log = read_log(write(tmp_path, storage, states, seen=seen))
    assert log.state_space.to_frame(log.next_state).iloc[2].tolist() == [6, 7, "rest"]


@pytest.mark.parametrize(
    ("actions", "space", "expected"),
    [
        (
            np.array([[1, -1], [2, 0], [1, 0]]),
            MULTI,
            {"action_0": [1, 2, 1], "action_1": [-1, 0, 0]},
        ),
        (
            np.array([[1, 0], [0, 0], [1, 1]], np.int8),
            spaces.MultiBinary(2),
            {"action_0": [1, 0, 1], "action_1": [0, 0, 1]},
        ),
        (
            {"move": np.array([5, 7, 5]), "fire": np.array([0, 0, 1])},
            {"move": DISCRETE, "fire": DISCRETE},
            {"fire": [0, 0, 1], "move": [5, 7, 5]},
        ),
        (
            {"arm": (np.array([0, 1, 2]), np.array([[3, 4]] * 3))},
            {"arm": (DISCRETE, MULTI)},
            {"arm.0": [0, 1, 2], "arm.1.0": [3] * 3, "arm.1.1": [4] * 3},
        ),
        (
            tuple(np.arange(3) + i for i in range(12)),
            (DISCRETE,) * 12,
            {f"action_{i}": [i, i + 1, i + 2] for i in range(12)},
        ),
        ({"move": np.array([5, 7, 6])}, {"move": DISCRETE}, {"move": [5, 7, 6]}),
        (np.array([-1, 0, 1]), DISCRETE, {"action": [-1, 0, 1]}),
    ],
)
def test_discrete_spaces_give_discrete_columns(tmp_path, storage, actions, space, expected):
    log = read_log(write(tmp_path, storage, actions=actions, taken=space))
    assert log.discrete_actions and len(log.action.unique()) == 3
    assert list(actions_of(log).items()) == list(expected.items())


def test_the_declared_space_tells_whole_amounts_from_choices(tmp_path):
    actions = np.array([[1, 0], [2, 0], [1, 3]])
    write(tmp_path, "hdf5", actions=actions, taken=box([0, 0], [5, 5]))
    assert read_log(tmp_path).action[:3].tolist() == actions.tolist()
    metadata = json.loads((path := tmp_path / "data/metadata.json").read_text())
    path.unlink()
    assert read_log(tmp_path).action_labels.tolist() == [[1, 0], [1, 3], [2, 0]]
    with h5py.File(tmp_path / "data/main_data.hdf5", "a") as file:
        file.attrs.update(metadata)
    assert read_log(tmp_path).action_bounds.tolist() == [[0, 0], [5, 5]]


def test_actions_of_both_kinds_are_continuous_with_a_note(tmp_path, storage):
    actions, space = {"gear": CHOICES, "push": STATES[:3]}, {"gear": DISCRETE, "push": PLANE}
    log = read_log(write(tmp_path, storage, actions=actions, taken=space))
    assert log.action[1].tolist() == [1, 2, 3] and "discrete and continuous" in log.notes[0]


AMOUNTS = np.array([[0.5, -0.25], [0.7, 0.0], [0.0, 0.25]])


def test_declared_bounds_are_kept_and_hold_the_actions_despite_rounding(tmp_path):
    actions = {"b": AMOUNTS[:, :1], "a": AMOUNTS[:, 1:]}
    space = {"b": box([-3], [float(np.float32(0.7))]), "a": box([-1], [2])}
    log = read_log(write(tmp_path, "hdf5", actions=actions, taken=space))
    assert log.action_bounds.tolist() == [[-1, -3], [2, 0.7]] and not log.notes


@pytest.mark.parametrize(
    ("high", "cause"),
    [([0.6, 1], "2 of the logged actions lie outside"), ([1, np.inf], "infinite")],
)
def test_unusable_bounds_are_noted(tmp_path, high, cause):
    log = read_log(write(tmp_path, "hdf5", actions=AMOUNTS, taken=box([-1, -1], high)))
    assert log.action_bounds is None and cause in log.notes[0]


@pytest.mark.parametrize("jpeg_encoding", [False, True])
@pytest.mark.parametrize("same_length", [False, True])
def test_frames_become_numbers_of_the_state(tmp_path, storage, same_length, jpeg_encoding):
    ramp = np.indices(PIXELS.shape)[1]
    frames = np.array([50 + ramp * (1 if same_length else i) for i in range(4)], np.uint8)
    states, seen = {"pixels": frames, "speed": STATES}, {"pixels": PIXELS, "speed": PLANE}
    log = read_log(write(tmp_path, storage, states, seen=seen, jpeg_encoding=jpeg_encoding))
    expected = np.hstack([frames.reshape(4, -1), STATES])
    np.testing.assert_allclose(log.state[3:], expected[:3], atol=3)
    np.testing.assert_allclose(log.next_state[3:], expected[1:], atol=3)


def test_a_data_set_is_refused_by_its_declared_size(tmp_path, storage, monkeypatch):
    write(tmp_path, storage, np.zeros((4, *PIXELS.shape), np.uint8), seen=PIXELS)
    monkeypatch.setattr(limits, "MAX_VALUES", 10_000)
    with pytest.raises(InputError, match="15,366 values"):
        read_log(tmp_path)


def test_a_broken_frame_is_called_damaged(tmp_path):
    write(tmp_path, "hdf5", np.zeros((4, *PIXELS.shape), np.uint8), seen=PIXELS)
    with h5py.File(tmp_path / "data/main_data.hdf5", "a") as file:
        file["episode_1/observations"][2, :4] = 0
    with pytest.raises(InputError, match="damaged.*JPEG frame"):
        read_log(tmp_path)


@pytest.mark.parametrize("pattern", ["metadata.json", "**/*.[hap][dra][fr]*"])
def test_a_truncated_file_is_called_damaged(tmp_path, storage, pattern):
    path = min((write(tmp_path, storage) / "data").glob(pattern))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="is damaged"):
        read_log(tmp_path)


def test_only_minaris_own_file_is_held_to_the_metadata_beside_it(tmp_path):
    data = write(tmp_path, "hdf5") / "data"
    (data / "metadata.json").write_text('{"action_space": "Discrete(2)"}')
    with pytest.raises(InputError, match="metadata are damaged"):
        read_log(tmp_path)
    assert read_log((data / "main_data.hdf5").rename(data / "mine.hdf5")).n_episodes == 2


def test_a_read_imports_nothing_that_the_metadata_name(tmp_path, monkeypatch):
    path = write(tmp_path, "hdf5") / "data/metadata.json"
    (tmp_path / "named_by_a_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    spec = {"id": "X-v0", "entry_point": "named_by_a_file:Env", "additional_wrappers": []}
    metadata = json.loads(path.read_text()) | {"env_spec": json.dumps(spec)}
    for lacking in None, "action_space":
        path.write_text(json.dumps({key: x for key, x in metadata.items() if key != lacking}))
        assert read_log(tmp_path).n_steps == 6 and "named_by_a_file" not in sys.modules


def test_what_a_data_set_lacks_is_named(tmp_path):
    (write(tmp_path / "a", "arrow") / "data/1/part-0.arrow").unlink()
    with pytest.raises(InputError, match="damaged"):
        read_log(tmp_path / "a")
    (tmp_path / "a/data/metadata.json").unlink()
    with pytest.raises(InputError, match="no metadata.json"):
        read_log(tmp_path / "a")
    with h5py.File(path := write(tmp_path / "b", "hdf5") / "data/main_data.hdf5", "a") as file:
        del file["episode_1/actions"]
    with pytest.raises(InputError, match="damaged: episode_1 has no actions"):
        read_log(path)
    with pytest.raises(InputError, match="episode_0 has 3 observations for 3 rewards"):
        read_log(write(tmp_path / "c", "hdf5", STATES[:3]))
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="not a Minari data set"):
        read_log(tmp_path / "empty")
