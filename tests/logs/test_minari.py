"""Data sets written as Minari 0.5 writes them, in each of its three storages."""

import io
import json

import h5py
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from orlbook import InputError, read_log
from orlbook._utils import limits

DISCRETE, MULTI, TEXT = {"type": "Discrete"}, {"type": "MultiDiscrete"}, {"type": "Text"}
STATES, CHOICES = np.arange(8, dtype=np.float32).reshape(4, 2), np.array([0, 1, 0])


def box(low=(-np.inf,), high=(np.inf,)):
    return {"type": "Box", "low": low, "high": high}


def described(space):
    if isinstance(space, tuple):
        return {"type": "Tuple", "subspaces": [described(x) for x in space]}
    if "type" in space:
        return space
    return {"type": "Dict", "subspaces": {key: described(x) for key, x in space.items()}}


def store_hdf5(group, name, values):
    if isinstance(values, tuple):
        values = {f"_index_{i}": x for i, x in enumerate(values)}
    if isinstance(values, dict):
        for key, part in values.items():
            store_hdf5(group, f"{name}/{key}", part)
    elif isinstance(values[0], bytes):
        files = [np.frombuffer(x, np.uint8) for x in values]
        ragged = len(set(map(len, files))) > 1
        group.create_dataset(name, data=files, dtype=h5py.vlen_dtype(np.uint8) if ragged else None)
    else:
        group[name] = values


def as_arrow(values, pad):
    if isinstance(values, tuple):
        values = {str(i): x for i, x in enumerate(values)}
    if isinstance(values, dict):
        return pa.StructArray.from_arrays([as_arrow(x, pad) for x in values.values()], list(values))
    if isinstance(values, list):
        return pa.array(values + [None] * pad)
    values = np.concatenate([values, np.zeros_like(values[:pad])])
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)


def write(folder, storage, states=STATES, actions=CHOICES, spaces=None, numbers=(0, 1)):
    """Episodes of three steps, each paying its own number, of which the odd ones terminate."""
    (data := folder / "data").mkdir(parents=True)
    spaces = {"observation": box(), "action": DISCRETE} | (spaces or {})
    metadata = {f"{name}_space": json.dumps(described(x)) for name, x in spaces.items()}
    (data / "metadata.json").write_text(json.dumps(metadata | {"total_episodes": len(numbers)}))
    for number in numbers:
        episode = {
            "observations": states,
            "actions": actions,
            "rewards": np.full(3, float(number)),
            "terminations": np.array([0, 0, number % 2], bool),
            "truncations": np.array([0, 0, 1 - number % 2], bool),
        }
        if storage == "hdf5":
            with h5py.File(data / "main_data.hdf5", "a") as file:
                store_hdf5(file, f"episode_{number}", episode)
            continue
        table = pa.table({k: as_arrow(x, int(k != "observations")) for k, x in episode.items()})
        (path := data / str(number) / f"part-0.{storage}").parent.mkdir()
        if storage == "parquet":
            parquet.write_table(table, path)
        else:
            with pa.ipc.new_file(path, table.schema) as file:
                file.write_table(table, max_chunksize=2)
    return folder


@pytest.fixture(params=["hdf5", "arrow", "parquet"])
def storage(request):
    return request.param


def jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def actions_of(log):
    return log.action_space.to_frame(log.action)[:3].to_dict("list")


def test_every_storage_gives_the_same_log(tmp_path, storage):
    log = read_log(write(tmp_path, storage, numbers=(10, 1, 2)))
    assert log.returns().tolist() == [3, 6, 30] and log.action.tolist() == [0, 1, 0] * 3
    assert log.state.tolist() == STATES[:3].tolist() * 3
    assert log.next_state.tolist() == STATES[1:].tolist() * 3
    assert log.terminated.nonzero().flatten().tolist() == [2]
    assert log.truncated.nonzero().flatten().tolist() == [5, 8]
    assert log.state.numpy().dtype == np.float32 and not log.notes
    assert log.state_columns is None and log.action_columns is None


def test_a_long_tuple_keeps_its_order_and_keys_sort_as_text(tmp_path, storage):
    states = {"9": np.full(4, -9), "10": np.full(4, -10), "z": tuple(np.full((12, 4), 1).cumsum(0))}
    space = {"9": DISCRETE, "10": DISCRETE, "z": (DISCRETE,) * 12}
    log = read_log(write(tmp_path, storage, states, spaces={"observation": space}))
    assert log.state[0].tolist() == [-10, -9, *range(1, 13)]
    assert log.state.numpy().dtype == np.float64 and log.state_columns is None


def test_boolean_observations_stay_a_nameless_vector(tmp_path, storage):
    log = read_log(write(tmp_path, storage, STATES > 2))
    assert log.state[:3].tolist() == [[0, 0], [0, 1], [1, 1]] and log.state_columns is None


def test_text_among_the_observations_is_a_label(tmp_path, storage):
    states = {"at": STATES, "mission": ["go", "go", "stop", "rest"]}
    spaces = {"observation": {"at": box(), "mission": TEXT}}
    log = read_log(write(tmp_path, storage, states, spaces=spaces))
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
            {"type": "MultiBinary"},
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
    log = read_log(write(tmp_path, storage, actions=actions, spaces={"action": space}))
    assert log.discrete_actions and len(log.action.unique()) == 3
    assert list(actions_of(log).items()) == list(expected.items())


def test_the_declared_space_tells_whole_amounts_from_choices(tmp_path):
    actions = np.array([[1, 0], [2, 0], [1, 3]])
    write(tmp_path, "hdf5", actions=actions, spaces={"action": box([0, 0], [5, 5])})
    assert read_log(tmp_path).action[:3].tolist() == actions.tolist()
    metadata = json.loads((path := tmp_path / "data/metadata.json").read_text())
    path.unlink()
    assert read_log(tmp_path).action_labels.tolist() == [[1, 0], [1, 3], [2, 0]]
    with h5py.File(tmp_path / "data/main_data.hdf5", "a") as file:
        file.attrs.update(metadata)
    assert read_log(tmp_path).action_bounds.tolist() == [[0, 0], [5, 5]]


def test_actions_of_both_kinds_are_continuous_with_a_note(tmp_path, storage):
    actions, space = {"gear": CHOICES, "push": STATES[:3]}, {"gear": DISCRETE, "push": box()}
    log = read_log(write(tmp_path, storage, actions=actions, spaces={"action": space}))
    assert log.action[1].tolist() == [1, 2, 3] and "discrete and continuous" in log.notes[0]


AMOUNTS = np.array([[0.5, -0.25], [0.7, 0.0], [0.0, 0.25]])


def test_declared_bounds_are_kept_and_hold_the_actions_despite_rounding(tmp_path, storage):
    actions = {"b": AMOUNTS[:, :1], "a": AMOUNTS[:, 1:]}
    space = {"b": box([-3], [float(np.float32(0.7))]), "a": box([-1], [2])}
    log = read_log(write(tmp_path, storage, actions=actions, spaces={"action": space}))
    assert log.action_bounds.tolist() == [[-1, -3], [2, 0.7]] and not log.notes


@pytest.mark.parametrize(
    ("high", "cause"),
    [([0.6, 1], "2 of the logged actions lie outside"), ([1, np.inf], "infinite")],
)
def test_unusable_bounds_are_noted(tmp_path, high, cause):
    log = read_log(write(tmp_path, "hdf5", actions=AMOUNTS, spaces={"action": box([-1, -1], high)}))
    assert log.action_bounds is None and cause in log.notes[0]


@pytest.mark.parametrize("shape", [(32, 40), (32, 40, 3)])
@pytest.mark.parametrize("same_length", [False, True])
def test_jpeg_frames_are_decoded(tmp_path, storage, shape, same_length):
    ramp = np.indices(shape)[1]
    frames = [(50 + ramp * (1 if same_length else i)).astype(np.uint8) for i in range(4)]
    states = {"pixels": [jpeg(x) for x in frames], "speed": STATES}
    spaces = {"observation": {"pixels": box(), "speed": box()}}
    log = read_log(write(tmp_path, storage, states, spaces=spaces))
    expected = np.hstack([np.reshape(frames, (4, -1)), STATES])
    np.testing.assert_allclose(log.state[3:], expected[:3], atol=2)
    np.testing.assert_allclose(log.next_state[3:], expected[1:], atol=2)
    assert "JPEG frames of 32 × 40" in log.notes[0]


def test_frames_are_counted_as_decoded_before_they_are(tmp_path, storage, monkeypatch):
    frames = [jpeg(np.zeros((300, 300), np.uint8)), *[b"never decoded"] * 3]
    monkeypatch.setattr(limits, "MAX_VALUES", 100_000)
    with pytest.raises(InputError, match="1,440,000 values"):
        read_log(write(tmp_path, storage, frames))


@pytest.mark.parametrize(
    "last", [b"no image", jpeg(np.zeros((40, 32), np.uint8))], ids=["x", "turned"]
)
def test_a_broken_frame_is_called_damaged(tmp_path, storage, last):
    frames = [*[jpeg(np.zeros((32, 40), np.uint8))] * 3, last]
    with pytest.raises(InputError, match="damaged.*JPEG frame"):
        read_log(write(tmp_path, storage, frames))


@pytest.mark.parametrize("pattern", ["metadata.json", "**/*.[hap][dra][fr]*"])
def test_a_truncated_file_is_named(tmp_path, storage, pattern):
    path = min((write(tmp_path, storage) / "data").glob(pattern))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{path} is damaged"):
        read_log(tmp_path)


def test_only_minaris_own_file_is_held_to_the_metadata_beside_it(tmp_path):
    data = write(tmp_path, "hdf5") / "data"
    (data / "metadata.json").write_text('{"action_space": "Discrete(2)"}')
    with pytest.raises(InputError, match="metadata.json is damaged"):
        read_log(tmp_path)
    assert read_log((data / "main_data.hdf5").rename(data / "mine.hdf5")).n_episodes == 2


def test_what_a_data_set_lacks_is_named(tmp_path):
    (write(tmp_path / "a", "arrow") / "data/1/part-0.arrow").unlink()
    assert "count 2 episodes, and 1 were found" in read_log(tmp_path / "a").notes[0]
    (tmp_path / "a/data/metadata.json").unlink()
    with pytest.raises(InputError, match="no metadata.json"):
        read_log(tmp_path / "a")
    with h5py.File(write(tmp_path / "b", "hdf5") / "data/main_data.hdf5", "a") as file:
        del file["episode_1/actions"]
    with pytest.raises(InputError, match="damaged: episode_1 has no actions"):
        read_log(tmp_path / "b")
    with pytest.raises(InputError, match="episode_0 has 3 observations for 3 rewards"):
        read_log(write(tmp_path / "c", "hdf5", STATES[:3]))
    with pytest.raises(InputError, match="not a Minari data set"):
        read_log(tmp_path)


@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_arrow_files_are_refused_by_their_declared_size(tmp_path, storage, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 40)
    with pytest.raises(InputError, match="48 values"):
        read_log(write(tmp_path, storage))
