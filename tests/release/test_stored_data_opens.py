import shutil

import numpy as np
import pytest

import orlbook


def assert_same_actions(actions, expected):
    expected = np.array(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actions, expected, atol=1e-3)
    else:
        assert actions.tolist() == expected.tolist()


def both_logs(release, pin, name):
    """As the release saved it, and as today's reader takes it from the same file."""
    yield orlbook.read_log(release.folder / f"{name}.npz")
    yield orlbook.read_log(release.folder / "visits.csv", columns=pin.COLUMNS[name])


def test_logs_open_whole_and_survive_another_save(release, pin, tmp_path):
    for name, expected in release.logs.items():
        for log in both_logs(release, pin, name):
            log.save(tmp_path / "again.npz")
            for copy in log, orlbook.read_log(tmp_path / "again.npz"):
                assert expected.items() <= pin.contents(copy).items()


def test_policies_act_alike_and_survive_another_save(release, pin, tmp_path):
    for name, expected in release.runs.items():
        states = pin.states_of(orlbook.read_log(release.folder / f"{pin.RUNS[name][0]}.npz"))
        opened = orlbook.load_policy(release.folder / name)
        opened.save(tmp_path)
        for policy in opened, orlbook.load_policy(tmp_path):
            assert policy.info == expected["info"] and list(policy.curves) == expected["curves"]
            assert_same_actions(policy.act(states), expected["actions"])
            assert_same_actions(policy.act(states, sample=True, seed=0), expected["sampled"])


def test_checkpoints_resume_to_the_policy_that_the_release_reached(release, pin, tmp_path):
    for name, expected in release.runs.items():
        for i, log in enumerate(both_logs(release, pin, pin.RUNS[name][0])):
            out = shutil.copytree(release.folder / name, tmp_path / f"{name}{i}")
            pin.train(name, log, pin.STEPS + 1, out)
            policy = pin.train(name, log, pin.RESUMED_STEPS, out)
            assert policy.curves.step.tolist() == [pin.STEPS, pin.STEPS + 1, pin.RESUMED_STEPS]
            assert_same_actions(policy.act(pin.states_of(log)), expected["resumed_actions"])


def test_a_report_keeps_its_keys_and_its_arithmetic(release):
    log, old = orlbook.read_log(release.folder / "numbered.npz"), release.report
    new = orlbook.evaluate(log, np.tile([0, 0.4, 0, 0.6], (8, 1)), gamma=0.9).to_dict()
    assert old.keys() <= new.keys() and old["diagnostics"].keys() <= new["diagnostics"].keys()
    for name in "is", "wis", "pdis", "pdwis":
        assert new["estimates"][name].keys() >= old["estimates"][name].keys()
        assert new["estimates"][name]["value"] == pytest.approx(old["estimates"][name]["value"])


def without(file, name, copy):
    with np.load(file) as arrays:
        np.savez(copy, **{key: arrays[key] for key in arrays if key != name})
    return copy


def test_the_loss_of_any_array_is_reported_as_damage(release, tmp_path):
    orlbook.read_log(release.folder / "labels.npz").save(tmp_path / "log.npz")
    orlbook.load_policy(release.folder / "doses_bear").save(tmp_path)
    for file, read in ("log.npz", orlbook.read_log), ("policy.npz", orlbook.load_policy):
        with np.load(tmp_path / file) as arrays:
            names = [name for name in arrays if not name.startswith("orlbook_")]
        assert len(names) > 8
        for name in names:
            with pytest.raises(orlbook.InputError, match="damaged"):
                read(without(tmp_path / file, name, tmp_path / "broken.npz"))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        *(("labels.npz", name) for name in ("offsets", "next_state", "reward")),
        *(("doses_bear/policy.npz", f"units/{x}") for x in ("action_low", "state_center")),
        ("labels_iql/policy.npz", "units/known_states"),
    ],
)
def test_an_old_file_without_a_needed_array_is_damaged(file, name, release, tmp_path):
    read = orlbook.load_policy if "policy" in file else orlbook.read_log
    with pytest.raises(orlbook.InputError, match="damaged"):
        read(without(release.folder / file, name, tmp_path / "broken.npz"))
