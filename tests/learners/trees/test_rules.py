"""The printed rules, read as a person would read them, choose what `act` does."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest

import orlbook

pytestmark = pytest.mark.filterwarnings("ignore:In .* rows")


def holds(condition, row):
    name, relation, rest = re.fullmatch(r"(.+?) (>|<|is not|is) (.+)", condition).groups()
    if relation == "is not":
        return not pd.isna(row[name])
    if pd.isna(row[name]):
        return "missing" in rest.split(" or ")
    if relation == "is":
        return row[name] in [literal_eval(x) for x in rest.split(" or ") if x != "missing"]
    return row[name] > float(rest) if relation == ">" else row[name] < float(rest)


def follow(rules, row, holds=holds):
    masks = re.findall(r"^# .* = (.+) is allowed where (.+) is true\.$", rules, re.MULTILINE)
    forbidden = {literal_eval(action) for action, name in masks if not row[name]}
    lines = [line.split("  # ")[0] for line in rules.splitlines()]
    while lines[0].startswith("if "):
        start = 1 if holds(lines[0][3:-1], row) else lines.index("else:") + 1
        lines = [line.removeprefix("    ") for line in lines[start:]]
    choices = map(literal_eval, lines[0].split(" = ")[1].split(", or if not allowed "))
    return next(x for x in choices if not forbidden & set(x if isinstance(x, tuple) else [x]))


def holds_clearly(condition, row):
    """No training row lies on a threshold that it is held against."""
    name, relation, rest = re.fullmatch(r"(.+?) (>|<|is not|is) (.+)", condition).groups()
    assert relation not in "<>" or row[name] != float(rest)
    return holds(condition, row)


def people(n, rng):
    frame = pd.DataFrame(
        {
            "joined": 1.7e9 + rng.normal(size=n),
            "income": np.where(rng.random(n) < 0.01, 1e14, rng.lognormal(size=n)),
            "nps": np.where(rng.random(n) < 0.3, np.nan, rng.integers(11, size=n)),
            "plan": rng.choice(["basic", "gold", "007", None], n),
            "urban": rng.choice(["no", "yes"], n),
            "has_phone": rng.random(n) < 0.6,
        }
    )
    offer = np.array(["none", "mail", "call"])[rng.integers(np.where(frame.has_phone, 3, 2))]
    return frame.assign(offer=offer, size=rng.integers(1, 3, n), behavior_prob=0.2)


def read(frame, state, action="offer"):
    masks = {"allowed_call": "has_phone"}
    kinds = {"nps": "number"} if "nps" in state else {}
    return orlbook.read_log(frame, columns={"state": state, "action": action} | masks, kinds=kinds)


@pytest.mark.parametrize("action", ["offer", ["offer", "size"]])
@pytest.mark.parametrize("seed", range(4))
def test_the_rules_are_the_policy(seed, action, tmp_path):
    """Unpruned trees on noise have tests of every kind."""
    rng, state = np.random.default_rng(seed), ["joined", "income", "nps", "plan", "urban"]
    frame = people(280, rng).assign(reward=rng.normal(size=280))
    trained = orlbook.train("tree", read(frame, state, action), depth=4, prune=0, min_leaf=3)
    trained.save(tmp_path)
    policy = orlbook.load_policy(tmp_path)
    rules, fresh = policy.rules(), people(1500, rng)
    assert rules == trained.rules()
    cuts = re.findall(r"if (\w+) [<>] (.+):", rules)
    assert len(cuts) > 3
    for row in frame.to_dict("records"):
        follow(rules, row, holds_clearly)
    for name, cut in cuts:
        near = np.nextafter(float(cut), [-np.inf, float(cut), np.inf])
        fresh.loc[rng.integers(1500, size=300), name] = rng.choice(near, 300)
    for name in state:
        fresh.loc[rng.random(1500) < 0.1, name] = None
    fresh.loc[rng.random(1500) < 0.1, "plan"] = "new"
    chosen = [tuple(x) if isinstance(x, list) else x for x in policy.act(fresh).tolist()]
    assert chosen == [follow(rules, row) for row in fresh.to_dict("records")]
    sizes = [int(x) for x in re.findall(r"# (\d+) rows", rules)]
    assert sum(sizes) == 280 and min(sizes) >= 3


@pytest.mark.parametrize(
    ("state", "wants_mail", "question"),
    [
        (["nps"], lambda x: x.nps > 3, "if nps > 3.5:\n    offer = 'mail'"),
        (["nps"], lambda x: x.nps < 7, "if nps < 6.5:\n    offer = 'mail'"),
        (["nps"], lambda x: x.nps.isna(), "if nps is not missing:\n    offer = 'none'"),
        (["urban", "nps"], lambda x: x.urban == "yes", "if urban is '"),
        (["plan"], lambda x: x.plan == "007", "if plan is '007':\n    offer = 'mail'"),
        (["plan", "nps"], lambda x: x.plan.isna(), "if plan is missing:\n    offer = 'mail'"),
    ],
)
def test_a_plain_rule_is_one_plain_question(state, wants_mail, question, rng):
    frame = people(280, rng).assign(behavior_prob=lambda x: 1 / (2 + x.has_phone))
    best = np.where(wants_mail(frame), "mail", "none")
    policy = orlbook.train("tree", read(frame.assign(reward=1.0 * (frame.offer == best)), state))
    assert policy.rules().startswith(question) and policy.rules().count("else") == 1
    assert [follow(policy.rules(), row) for row in frame.to_dict("records")] == best.tolist()
    assert policy.act(frame).tolist() == best.tolist()


def test_a_network_has_no_rules(rng):
    log = read(people(50, rng).assign(reward=0), ["nps"])
    with pytest.raises(orlbook.InputError, match="bc policy is no tree"):
        orlbook.train("bc", log, steps=1, hidden_sizes=(4,)).rules()


@pytest.mark.slow
@pytest.mark.parametrize("depth", [0, 4])
def test_the_exported_tree_is_the_policy(depth, rng, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    frame, fresh = people(280, rng).assign(reward=rng.normal(size=280)), people(1000, rng)
    frame["reward"] += 3 * (frame.offer == "mail") * frame.nps.isna()
    log = read(frame, ["joined", "income", "nps", "plan"])
    policy = orlbook.train("tree", log, depth=depth, prune=0, min_leaf=3)
    for name, cut in re.findall(r"if (\w+) [<>] (.+):", policy.rules()):
        near = np.nextafter(float(cut), [-np.inf, float(cut), np.inf])
        fresh.loc[rng.integers(1000, size=200), name] = rng.choice(near, 200)
    policy.export(tmp_path / "tree.onnx")
    session = runtime.InferenceSession(tmp_path / "tree.onnx")
    columns = fresh.assign(plan=fresh.plan.fillna(""))
    inputs = {x.name: columns[x.name].to_numpy() for x in session.get_inputs()}
    assert session.run(["action"], inputs)[0].tolist() == policy.act(fresh).tolist()
