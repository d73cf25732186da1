"""How a table happens to be laid out, spelled or stored changes no estimate and no action."""

import numpy as np
import pytest

import orlbook

STATE = ["age", "plan", "nps", "urban"]
PLANS = {"basic": "z", "gold": "007", "trial": "a b"}
OFFERS = {"none": "0 nothing", "mail": "x", "call": "call"}


def permuted(frame, read, rng, folder):
    frame = frame[rng.permutation(frame.columns)]
    return frame, read(frame, list(rng.permutation(STATE)))


def renamed(frame, read, rng, folder):
    frame = frame.replace({"plan": PLANS, "offer": OFFERS})
    return frame, read(frame)


def shuffled(frame, read, rng, folder):
    return frame, read(frame.sample(frac=1, random_state=rng))


def saved(frame, read, rng, folder):
    read(frame).save(folder / "log.npz")
    return frame, orlbook.read_log(folder / "log.npz")


def exported(frame, read, rng, folder):
    return frame, orlbook.read_log(read(frame).to_frame())


def as_parquet(frame, read, rng, folder):
    frame.to_parquet(folder / "log.parquet")
    return frame, read(folder / "log.parquet")


CHANGES = pytest.mark.parametrize(
    "change", [permuted, renamed, shuffled, saved, exported, as_parquet]
)


@CHANGES
@pytest.mark.parametrize("seed", range(3))
def test_no_estimate_changes(change, seed, customers, read, tmp_path):
    frame = customers(seed=seed)
    frame = frame.drop(columns="behavior_prob") if seed == 0 else frame
    _, changed = change(frame, read, np.random.default_rng(seed), tmp_path)

    def table(log, plans, offers):
        def rule(x):
            by_plan = np.where(x["plan"] == plans["gold"], offers["mail"], offers["none"])
            return np.where(x["age"] < 50, "call", by_plan)

        return orlbook.evaluate(log, rule, gamma=0.9, steps=30, seed=seed).to_frame()

    plans, offers = ({name: name for name in names} for names in (PLANS, OFFERS))
    before = table(read(frame), plans, offers)
    after = table(changed, *((PLANS, OFFERS) if change is renamed else (plans, offers)))
    assert before.notna().all(axis=None)
    np.testing.assert_allclose(after, before, rtol=1e-6)


@CHANGES
@pytest.mark.parametrize(("seed", "algorithm"), list(enumerate(["cql", "iql", "awac", "bc"])))
def test_no_action_changes(change, seed, algorithm, customers, read, quick, tmp_path):
    frame = customers(seed=seed)
    other, changed = change(frame, read, np.random.default_rng(seed), tmp_path)
    before = quick(algorithm, read(frame), seed=seed).act(frame, sample=True, seed=0)
    quick(algorithm, changed, seed=seed).save(tmp_path)
    after = orlbook.load_policy(tmp_path).act(other, sample=True, seed=0)
    assert len(set(before)) == 3
    assert after.tolist() == [OFFERS[x] if change is renamed else x for x in before]


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_on_plain_numbers_is_valued_alike_in_any_order(seed, customers, read, quick):
    frame = customers(seed=seed).assign(nps=lambda x: x.nps.fillna(5))
    logs = [read(frame, order, masked=False) for order in (["age", "nps"], ["nps", "age"])]
    for policy in (
        quick("cql", logs[0], seed=seed),
        lambda x: np.where(x["age"] > 50, "mail", "none"),
    ):
        first, second = (orlbook.evaluate(log, policy, gamma=1, steps=30) for log in logs)
        np.testing.assert_allclose(first.to_frame(), second.to_frame(), rtol=1e-6)


@CHANGES
@pytest.mark.parametrize(("state", "masked"), [(STATE, True), (["plan"], False)])
def test_no_tree_changes(change, state, masked, customers, read, tmp_path):
    def own(frame, order=STATE):
        return read(frame, [name for name in order if name in state], masked=masked)

    frame, options = customers(), {"depth": 3, "prune": 0, "min_leaf": 3}
    frame["spend"] += 2 * (frame.offer == "mail") * (frame.plan == "gold")
    other, changed = change(frame, own, np.random.default_rng(0), tmp_path)
    before = orlbook.train("tree", own(frame), **options).act(frame)
    after = orlbook.train("tree", changed, **options).act(other)
    assert len(set(before)) > 1
    assert after.tolist() == [OFFERS[x] if change is renamed else x for x in before]
