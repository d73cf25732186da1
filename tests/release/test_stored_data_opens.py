import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import orlbook
from orlbook.cli import main


def assert_same_actions(actions, expected):
    expected = np.array(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actions, expected, atol=1e-3)
    else:
        assert actions == expected.tolist()


def both_logs(release, pin, name):
    """As the release saved it, and as today's reader takes it from the same file."""
    yield orlbook.read_log(release.folder / f"{name}.npz")
    yield orlbook.read_log(pin.table_for(name, release.folder), columns=pin.COLUMNS[name])


def test_logs_open_whole_and_survive_another_save(release, pin, tmp_path):
    for name, expected in release.logs.items():
        for log in both_logs(release, pin, name):
            log.save(tmp_path / "again.npz")
            for copy in log, orlbook.read_log(tmp_path / "again.npz"):
                found = pin.contents(copy)
                np.testing.assert_equal({field: found[field] for field in expected}, expected)
                if name in release.cells:
                    assert pin.seen_by_a_function(copy) == release.cells[name]


def test_policies_act_alike_and_survive_another_save(release, pin, tmp_path):
    for name, expected in release.runs.items():
        states = pin.states_of(pin.RUNS[name][0], release.folder)
        opened = orlbook.load_policy(release.folder / name)
        opened.save(tmp_path)
        for policy in opened, orlbook.load_policy(tmp_path):
            assert policy.info == expected["info"] and list(policy.curves) == expected["curves"]
            assert_same_actions(pin.actions_of(policy, states), expected["actions"])
            sampled = pin.actions_of(policy, states, sample=True, seed=0)
            assert_same_actions(sampled, expected["sampled"])


def test_checkpoints_resume_to_the_policy_that_the_release_reached(release, pin, tmp_path):
    for name, expected in release.runs.items():
        source = pin.RUNS[name][0]
        for i, log in enumerate(both_logs(release, pin, source)):
            out = shutil.copytree(release.folder / name, tmp_path / f"{name}{i}")
            pin.train(name, log, pin.STEPS + 1, out)
            policy = pin.train(name, log, pin.RESUMED_STEPS, out)
            if expected["info"]["steps"]:
                assert policy.curves.step.tolist() == [pin.STEPS, pin.STEPS + 1, pin.RESUMED_STEPS]
            actions = pin.actions_of(policy, pin.states_of(source, release.folder))
            assert_same_actions(actions, expected["resumed_actions"])


def test_a_report_keeps_its_keys_and_its_arithmetic(release):
    log, old = orlbook.read_log(release.folder / "numbered.npz"), release.report
    new = orlbook.evaluate(log, np.tile([0, 0.4, 0, 0.6], (8, 1)), gamma=0.9).to_dict()
    # Version 2 of a report has the audit's findings in the place of these.
    assert old["diagnostics"].keys() - new["diagnostics"].keys() <= {"logger_drift", "reward_drift"}
    assert old.keys() <= new.keys()
    for name in "is", "wis", "pdis", "pdwis":
        assert new["estimates"][name].keys() >= old["estimates"][name].keys()
        assert new["estimates"][name]["value"] == pytest.approx(old["estimates"][name]["value"])


def test_a_search_keeps_its_keys_and_its_policy_opens(pin, tmp_path):
    old = Path(__file__).with_name("312ff05")
    assert (
        main(["improve", str(old / "trial.csv"), "--candidates", "tree", f"--out={tmp_path}"]) == 0
    )
    then, now = (json.loads((x / "result.json").read_text()) for x in (old / "search", tmp_path))
    assert then.keys() <= now.keys() and then["report"].keys() <= now["report"].keys()
    assert orlbook.load_policy(old / "search").act([[30.0], [70.0]]).tolist() == ["none", "mail"]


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
def test_a_file_of_version_1_without_a_needed_array_is_damaged(file, name, tmp_path):
    read = orlbook.load_policy if "policy" in file else orlbook.read_log
    with pytest.raises(orlbook.InputError, match="damaged"):
        read(without(Path(__file__).with_name("3f83026") / file, name, tmp_path / "broken.npz"))
