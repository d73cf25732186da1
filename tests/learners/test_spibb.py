import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, load_policy, mdp, read_log, shift, tasks
from orlbook.learners import Run
from orlbook.shift.safe import spibb_update


def spibb(log, **settings):
    return orlbook.train("spibb", log, progress=False, **settings)


def test_it_is_policy_iteration_in_the_counted_model(rng):
    world = tasks.random_mdp(8, 3, rng, stop=0.1)
    log = tasks.collect(world, tasks.random_policy(world, rng), 50, rng)
    model, logger = shift.empirical_mdp(log, n_states=9, n_actions=3)
    rare, policy = torch.bincount(3 * log.state + log.action, minlength=27).view(9, 3) < 12, logger
    for _ in range(20):
        policy = spibb_update(mdp.q_values(model, policy, gamma=0.9), logger, rare)
    assert rare[:8].any() and not torch.allclose(policy, logger)
    torch.testing.assert_close(
        spibb(log, gamma=0.9, min_count=12).probs(torch.arange(8)), policy[:8]
    )


def test_with_no_discount_it_does_not_loop_in_place_of_arriving(rng):
    maze = tasks.maze()
    policy = spibb(maze.trips(2000, rng), gamma=1, min_count=1)
    assert maze.walk(policy, [maze.start]).lengths.tolist() == [16]


@pytest.fixture
def shop(rng):
    """A gift, logged thrice, looks best. Calls pay on the plus plan, unless the customer is new."""
    frame = pd.DataFrame(
        {"plan": rng.choice(["plus", "basic", None], 3000), "new": rng.random(3000) < 0.5}
    )
    frame["allowed_call"] = rng.random(3000) < 0.8
    frame["action"] = np.where(frame.allowed_call & (rng.random(3000) < 0.4), "call", "none")
    frame["reward"] = (frame.action == "call") * np.where(
        (frame.plan == "plus") & ~frame.new, 1, -1
    )
    frame.loc[:2, ["action", "reward"]] = "gift", 50
    return frame, read_log(frame, columns={"state": ["plan", "new"]})


def test_labels_flags_gaps_and_masks_make_its_states(shop, tmp_path):
    frame, log = shop
    spibb(log).save(tmp_path)
    policy, best = load_policy(tmp_path), (frame.plan == "plus") & ~frame.new & frame.allowed_call
    assert policy.act(frame).tolist() == np.where(best, "call", "none").tolist()
    assert "gift" in spibb(log, min_count=1).act(frame)
    drawn = policy.act(frame, sample=True, seed=0)
    assert 0 < (drawn == "gift").sum() < 12 and not (drawn == "call")[~frame.allowed_call].any()
    with pytest.warns(UserWarning, match="never saw"):
        assert policy.act({"plan": "gold", "new": False, "allowed_call": True}) == "none"


def test_its_exported_file_acts_alike(shop, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    frame, log = shop
    policy = spibb(log)
    policy.export(tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    kinds = {"tensor(string)": object, "tensor(double)": float, "tensor(bool)": bool}
    inputs = {
        x.name: frame.fillna("")[x.name].to_numpy(kinds[x.type]) for x in session.get_inputs()
    }
    assert session.run(None, inputs)[0].tolist() == policy.act(frame).tolist()


def test_a_resumed_run_gives_the_same_policy(shop, tmp_path):
    frame, log = shop
    first, second = spibb(log, out=tmp_path), spibb(log, out=tmp_path, resume=True)
    assert first.act(frame).tolist() == second.act(frame).tolist()
    assert 0.7 < first.curves.free_share.item() < 0.9


def test_a_log_without_states_has_one():
    frame = pd.DataFrame({"action": ["a"] * 30 + ["b"] * 20, "reward": [0.0] * 30 + [1.0] * 20})
    assert spibb(frame).act(np.zeros(1)).tolist() == ["b"]


def test_amounts_are_refused(noise_frame):
    with pytest.raises(InputError, match="spibb counts states.*kinds="):
        Run("spibb", read_log(noise_frame(discrete=True)))


def test_improve_tries_it_only_where_states_can_be_counted(shop, noise_frame):
    def tried(log):
        return orlbook.improve(log, gamma=0.9, steps=1).to_frame().candidate.tolist()

    assert "spibb" in tried(shop[1])
    assert "spibb" not in tried(noise_frame(discrete=True))


def test_choices_that_have_not_settled_are_refused_and_values_that_only_drift_are_not():
    stay_or_pay = {"episode": np.arange(40) // 2, "state": 0, "action": [0, 1] * 20}
    log = pd.DataFrame(stay_or_pay | {"reward": [-0.001, -100] * 20, "terminated": [0, 1] * 20})
    with pytest.raises(InputError, match="had not settled"):
        spibb(log, gamma=1)
    endless = log.assign(reward=[1, 2] * 20, next_state=0, terminated=0, truncated=[0, 1] * 20)
    assert spibb(endless, gamma=1).act([0]).tolist() == [1]
