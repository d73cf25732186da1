from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, linear, ope
from orlbook.learners import Run
from orlbook.logs.masks import Mask
from orlbook.policies import TabularPolicy, align

LEARNERS = [("bc", {}), ("awac", {}), ("iql", {}), ("cql", {}), ("cql", {"variant": "rho"})]


def doors(n=600, *, vector=False):
    """`left` leads to a room where `prize` pays 10 but is nearly always locked, else 0.

    `right` leads to one that pays 3. So right is better, unless a backup ignores the lock.
    """
    rng, rows = np.random.default_rng(0), []
    for episode in range(n):
        side = rng.choice(["left", "right"])
        rows.append((episode, 0, side, 0.0, False, 0.5, False))
        unlocked = side == "left" and episode % 10 == 0
        action = rng.choice(["left", "right", "prize"][: 2 + unlocked])
        reward = 10.0 * (action == "prize") + 3.0 * (side == "right")
        rows.append(
            (episode, 1 + (side == "right"), action, reward, unlocked, 1 / (2 + unlocked), True)
        )
    names = ["episode", "state", "action", "reward", "allowed_prize", "behavior_prob", "terminated"]
    frame = pd.DataFrame(rows, columns=names)
    return frame, orlbook.read_log(frame, kinds={"state": "number"} if vector else None)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [*LEARNERS, ("bcq", {}), ("one_step", {}), ("filtered_bc", {"top_share": 0.5})],
)
def test_no_learner_takes_a_forbidden_action(algorithm, settings, customers, read, quick, tmp_path):
    frame = customers()
    quick(algorithm, read(frame), steps=150, **settings).save(tmp_path)
    policy, young = orlbook.load_policy(tmp_path), frame.assign(age=25.0)
    for sample in False, True:
        assert "call" not in policy.act(young.assign(has_phone=False), sample=sample, seed=0)
    assert "call" in policy.act(young.assign(has_phone=True), sample=True, seed=0)
    assert "call" not in policy.act(young.drop(columns="has_phone"), allowed={"call": False})
    assert "mail" not in policy.act(young.assign(allowed_mail="no"), sample=True, seed=0)


@pytest.mark.parametrize(("algorithm", "settings"), LEARNERS[1:])
def test_a_backup_never_sees_a_forbidden_action(algorithm, settings):
    """Whatever the networks say of `prize` where it is locked, the loss stays the same."""
    _, log = doors(40)
    learner = Run(algorithm, log, hidden_sizes=(8,), **settings).learner
    prize = learner.replay.units.actions.labels.tolist().index("prize")
    rows = (~log.allowed[:, 0] & ~log.allowed[:, 0].roll(-1)).nonzero()[:, 0]
    batch = learner.replay.at(rows[None])
    before = [objective.loss(batch) for objective in learner.objectives()]
    with torch.no_grad():
        for net in {x.net for x in (learner.actor, learner.critic, learner.target_critic)}:
            net.biases[-1][..., prize] += 100
    torch.testing.assert_close(
        [objective.loss(batch) for objective in learner.objectives()], before
    )


@pytest.mark.parametrize("algorithm", ["cql", "awac", "iql", "bcq"])
def test_a_locked_prize_tempts_no_learner(algorithm, quick):
    _, log = doors()
    policy = quick(algorithm, log, steps=600, gamma=1.0)
    assert policy.act({"state": 0, "allowed_prize": False}) == "right"
    assert policy.act({"state": 1, "allowed_prize": True}) == "prize"


@pytest.mark.parametrize("vector", [False, True])
def test_every_estimator_values_the_policy_within_the_masks(vector):
    _, log = doors(2000, vector=vector)
    names = ["is", "wis", "pdis", "pdwis", "dm", "dr", "wdr", "magic", "dualdice", "gendice"]
    names += [] if vector else ["mrdr", "forward", "forward_sampled"]
    policy = orlbook.always("prize", otherwise="left")
    report = orlbook.evaluate(log, policy, gamma=0.9, estimators=names, steps=600)
    values = report.to_frame().value
    assert values.to_numpy() == pytest.approx(0.9 * 0.1 * 10, abs=0.35), values
    assert report.verdict == "reliable" and not report.notes


def test_linear_evaluation_keeps_within_the_masks(rng):
    frame, log = doors(50)
    actions = np.array(["left", "right", "prize"])
    sample, _ = linear.from_log(
        log, orlbook.always("prize", otherwise="left"), lambda s, a: a[:, None] == actions, rng
    )
    unlocked_next = frame.allowed_prize.shift(-1, fill_value=False) & ~frame.terminated
    assert sample.next_features[:, 2].tolist() == unlocked_next.tolist()


def test_a_policy_is_renormalized_or_else_spread_evenly():
    frame, log = doors(50)
    wishes = {"state": np.repeat([0, 1, 2], 2), "action": ["prize", "left"] * 3}
    for probs, locked, noted in ([0.5, 0.5], [0, 1, 0], False), ([1, 0], [0, 0.5, 0.5], True):
        aligned, table = align(log, pd.DataFrame(wishes | {"prob": probs * 3}))
        order = [table.action_labels.tolist().index(x) for x in ("prize", "left", "right")]
        rows = table.probs(aligned.state)[:, order].numpy()
        assert (rows[~frame.allowed_prize] == locked).all()
        assert (rows[frame.allowed_prize] == [*probs, 0]).all()
        assert any("evenly" in note for note in aligned.notes) == noted
        assert align(aligned, table) == (aligned, table)


def test_a_forced_action_has_an_estimated_probability_of_one(customers, read, rng):
    frame = customers().query("offer != 'mail'").drop(columns=["behavior_prob", "terminated"])
    log, target = align(read(frame), orlbook.always("call"))
    fit = ope.estimate_behavior(log, target, rng)
    assert (fit.log.behavior_prob[~log.allowed[:, 0]] == 1).all() and fit.unsupported == 0


def test_an_estimator_refuses_a_target_that_ignores_the_masks():
    with pytest.raises(InputError, match="align"):
        ope.importance_weights(doors(5)[1], TabularPolicy(np.full((3, 3), 1 / 3)))


def test_act_names_an_unknown_mask_and_a_row_with_no_choice(customers, read, quick):
    frame = customers()
    policy = quick("cql", read(frame))
    with pytest.raises(InputError, match="no action that is allowed in row 0"):
        policy.act(frame, allowed=dict.fromkeys(["call", "mail", "none"], False))
    with pytest.raises(InputError, match="Did you mean 'call'"):
        policy.act(frame, allowed={"cal": False})


def test_each_mask_of_training_must_be_given(customers, read, quick):
    frame = customers()
    policy, bare = quick("cql", read(frame)), frame.drop(columns="has_phone")
    array = bare[["age", "plan", "nps", "urban"]].to_numpy()
    for states, allowed in (bare, {"mail": True}), (bare, {}), (array, None):
        with pytest.raises(InputError, match="'has_phone'"):
            policy.act(states, allowed=allowed)
    assert (policy.act(array, allowed={"call": frame.has_phone}) == policy.act(frame)).all()
    with pytest.raises(InputError, match='"allowed_call": "has_phone"'):
        orlbook.evaluate(read(frame, masked=False), policy, gamma=1)


def test_masks_are_matched_by_index_and_a_column_binds_beside_allowed(customers):
    frame, policy = customers(), orlbook.always("call", otherwise="none")
    backwards = policy.act(frame, allowed={"call": frame.has_phone[::-1]})
    assert ((backwards == "call") == frame.has_phone).all()
    assert "call" not in policy.act(frame.assign(allowed_call=False), allowed={"call": True})


def test_an_aligned_table_acts_within_the_masks_that_it_is_given():
    rows = {
        "state": np.repeat([0, 1, 2], 2),
        "action": ["prize", "left"] * 3,
        "prob": [0.9, 0.1] * 3,
    }
    table = align(doors(50)[1], pd.DataFrame(rows))[1]
    for policy in table, table.deterministic():
        assert policy.act([1, 1], allowed={"prize": [True, False]}).tolist() == ["prize", "left"]
        with pytest.raises(InputError, match="allowed_prize"):
            policy.act([1])


def test_a_checkpoint_of_format_1_goes_on_without_the_masks(tmp_path, pytestconfig):
    old = pytestconfig.rootpath / "tests/release/3f83026"
    log = orlbook.read_log(old / "named.npz")
    flags = torch.ones(log.n_steps, 1, dtype=torch.bool)
    masked = replace(log, masks=[Mask("low", "allowed_low")], allowed=flags)
    runs = [Run("cql", x, hidden_sizes=(4,), batch_size=8) for x in (log, masked, masked)]
    runs[0].restore(old / "named_cql/checkpoint.npz")
    with pytest.warns(UserWarning, match="without the masks"):
        runs[1].restore(old / "named_cql/checkpoint.npz")
        runs[1].train(1, checkpoint=tmp_path / "next.npz", progress=False)
        runs[2].restore(tmp_path / "next.npz")
    ends = [run.train(5 - run.step, progress=False).q_policy.iloc[-1] for run in runs]
    assert ends[0] == ends[1] == ends[2]
