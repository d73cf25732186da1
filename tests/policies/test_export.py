"""Exported files, run in onnxruntime against `act`."""

import json
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, always, read_log
from orlbook.cli import main
from orlbook.learners import DirectLearner, Head
from orlbook.learners.algorithms import bcq
from orlbook.learners.networks import best_draw
from orlbook.policies import GaussianPolicy, TabularPolicy, align, read_policy

onnx, onnxruntime, _ = map(pytest.importorskip, ("onnx", "onnxruntime", "onnxscript"))
traces = pytest.mark.slow

RELEASE = Path(__file__).parents[1] / "release" / "3f83026"
STATE = ["âge (ans)", "seen at", "plan", "zip", "tier", "member", "paid"]
EPOCH = 1_700_000_000.0


class Exported:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.types = {x.name: x.type[7:-1] for x in self.session.get_inputs()}
        about = self.session.get_modelmeta().custom_metadata_map
        self.about = {key: json.loads(text) for key, text in about.items()}

    def __call__(self, table):
        def typed(values, kind):
            if kind == "string":
                return np.array(["" if pd.isna(x) else str(x) for x in values], object)
            return np.array(values, bool if kind == "bool" else float)

        feed = {name: typed(table[name], kind) for name, kind in self.types.items()}
        optional = (x.name for x in self.session.get_overridable_initializers())
        feed |= {name: typed(table[name], "bool") for name in optional if name in table}
        (action,) = self.session.run(None, feed)
        return action


@pytest.fixture
def export(tmp_path):
    def write(policy):
        policy.export(tmp_path / "policy.onnx")
        return Exported(tmp_path / "policy.onnx")

    return write


def assert_agrees(file, policy, rows):
    with warnings.catch_warnings(action="ignore"):
        expected = policy.act(rows)
    assert len(np.unique(expected.astype(str))) > 1, "a constant policy would show nothing"
    for part in slice(None), slice(0), *(slice(i, i + 1) for i in range(5)):
        got = file(rows[part])
        assert got.shape == expected[part].shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected[part], rtol=0, atol=1e-5)
        else:
            assert got.astype(str).tolist() == expected[part].astype(str).tolist()


def customers(n=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "âge (ans)": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 10, n)),
            # float32 has one value for every 128 seconds here.
            "seen at": EPOCH + rng.uniform(0, 60, n),
            "plan": rng.choice(["basic", "pro plus", "été", None], n),
            "zip": rng.choice(["007", "07", "100"], n),
            "tier": rng.choice([1, 2, 30], n),
            "member": rng.choice(["yes", "no", None], n),
            "paid": rng.random(n) < 0.5,
            "offer": rng.choice(["call", "mail", "none"], n),
            "size": rng.choice([1, 5], n),
            "dose": rng.uniform(2, 6, n),
            "rate": rng.uniform(-1, 0, n),
        }
    )
    best = np.where(frame["seen at"] > EPOCH + 30, "call", "mail")
    best = np.where(frame.plan == "basic", "none", best)
    return frame.assign(
        has_phone=(frame.offer == "call") | (rng.random(n) < 0.5),
        allowed_mail=(frame.offer == "mail") | (rng.random(n) < 0.7),
        reward=(frame.offer == best) + rng.normal(0, 0.1, n),
    )


def fresh(n=3000):
    """With gaps in every column, labels that are new, and old ones in other spellings."""
    frame, rng = customers(n, seed=1), np.random.default_rng(2)
    frame["tier"] = frame.tier.map({1: 1, 2: "2.0", 30: "030"})
    odd = {
        "plan": ["gold", " pro plus  ", "BASIC", "  ", "pro", "basic\u00a0", "\tété "],
        "zip": ["7", 100.0],
        "tier": ["4", 2.5],
        "member": ["TRUE", " n", "1", "0.0"],
    }
    for name in STATE:
        others = rng.choice(np.array([np.nan, *odd.get(name, [])], object), n)
        frame[name] = frame[name].astype(object).mask(rng.random(n) < 0.25, others)
    return frame


def trained(algorithm, frame=None, kinds=None, settings=None, **columns):
    frame, columns = customers() if frame is None else frame, {"state": STATE} | columns
    if kinds is None:
        kinds = {name: "label" for name in ("zip", "tier") if name in (columns["state"] or ())}
    log = read_log(frame, columns={k: x for k, x in columns.items() if x}, kinds=kinds)
    if isinstance(algorithm, str) and algorithm != "tree":
        settings = {"steps": 40, "hidden_sizes": (16,), "learning_rate": 0.02, **(settings or {})}
    return orlbook.train(algorithm, log, progress=False, **settings or {})


@traces
def test_coding_gaps_unseen_labels_and_masks_are_inside(export):
    # Wide enough for the paths that a network takes on large batches.
    wide = {"hidden_sizes": (128, 128), "learning_rate": 0.003}
    policy = trained("cql", action="offer", allowed_call="has_phone", settings=wide)
    file, rows = export(policy), fresh(6000)
    assert_agrees(file, policy, rows)
    assert "call" not in file(rows)[~rows.has_phone]
    assert file.types == {
        **dict.fromkeys(["âge (ans)", "seen at", "tier", "paid"], "double"),
        **dict.fromkeys(["plan", "zip", "member"], "string"),
        **dict.fromkeys(["has_phone", "allowed_mail"], "bool"),
    }
    assert {tuple(x.shape) for x in file.session.get_inputs()} == {("n",)}
    assert [(x.name, x.shape) for x in file.session.get_outputs()] == [("action", ["n"])]

    about = {x["name"]: x for x in file.about["inputs"]}
    assert {name: x["type"] for name, x in about.items()} == file.types
    assert about["tier"]["labels"] == [1, 2, 30] and about["has_phone"]["allows"] == ["call"]
    assert sorted(file.about["output"]["labels"]) == ["call", "mail", "none"]
    with pytest.raises(Exception, match="the column plan takes text without white space"):
        file(rows.assign(plan="basic\u3000"))
    for name, value in ("seen at", np.inf), ("member", "maybe"):
        with pytest.raises(InputError, match=name):
            policy.act(rows.assign(**{name: value}))
        with pytest.raises(Exception, match=f"the column {name} takes"):
            file(rows.assign(**{name: value}))


@traces
@pytest.mark.parametrize(
    ("algorithm", "action", "settings"),
    [
        ("iql", "dose", {}),
        ("bcq", "dose", {"n_deployed_samples": 5, "steps": 3}),
        ("bear", ["dose", "rate"], {"n_deployed_samples": 5, "steps": 3}),
        ("awac", ["offer", "size"], {}),
        ("bcq", "offer", {}),
        ("fql", "dose", {"steps": 3}),
        ("one_step", "offer", {}),
    ],
)
def test_amounts_best_draws_and_actions_of_several_columns(algorithm, action, settings, export):
    policy = trained(algorithm, action=action, settings=settings)
    assert_agrees(export(policy), policy, without_ties(policy, fresh()))


def without_ties(policy, rows):
    """Of two draws that a critic values alike to the last bits of a float32, either may win."""
    with (
        mock.patch.object(bcq, "best_of", wraps=best_draw.best_of) as choose,
        mock.patch.object(best_draw, "best_of", choose),
        warnings.catch_warnings(action="ignore"),
    ):
        policy.act(rows)
    if not choose.called:
        return rows
    best, second = torch.cat([x.args[1][:, 0] for x in choose.call_args_list], 1).topk(2, 0).values
    tied = (best - second <= 4 * torch.finfo(torch.float32).eps * best.abs()).numpy()
    assert tied.mean() < 0.1
    return rows[~tied]


@traces
def test_a_tree_keeps_its_thresholds_to_the_last_bit(export):
    frame = customers(1500)
    policy = trained("tree", frame, action="offer", allowed_call="has_phone")
    file = export(policy)
    assert_agrees(file, policy, fresh())
    line = next(x for x in policy.rules().splitlines() if "seen at" in x)
    cut = next(float(x) for x in line.replace(":", "").replace(",", "").split() if x[:2] == "17")
    edge = frame[:6].assign(plan="été", has_phone=True, allowed_mail=True)
    edge["seen at"] = [np.nextafter(cut, 0), cut, np.nextafter(cut, np.inf)] * 2
    assert_agrees(file, policy, edge)


@traces
def test_any_name_will_do_and_a_column_may_be_both_state_and_mask(export):
    names = {"plan": "action", "âge (ans)": "orlbook/0", "seen at": "n", "paid": "inputs_0"}

    def renamed(frame):
        words = np.where(frame.has_phone, "yes", "no")
        return frame.rename(columns=names).assign(has_phone=words)

    state = [*names.values(), "has_phone"]
    policy = trained(
        "bc", renamed(customers()), state=state, action="offer", allowed_call=state[-1]
    )
    file = export(policy)
    assert_agrees(file, policy, renamed(fresh()))
    assert list(file.types) == [*state, "allowed_mail"]
    assert file.session.get_outputs()[0].name == file.about["output"]["name"] == "action_"


@traces
def test_a_stateless_policy_reads_only_its_masks(export):
    frame = customers().assign(allowed_none=True)
    policy = trained("cql", frame, state=None, action="offer", allowed_call="has_phone")
    file = export(policy)
    rows = fresh().assign(allowed_none=lambda x: ~(x.has_phone | x.allowed_mail))
    assert set(file.types) == {"has_phone", "allowed_mail", "allowed_none"}
    assert_agrees(file, policy, rows)
    with pytest.raises(Exception, match="no action is allowed"):
        file(rows.assign(allowed_none=False))


@traces
@pytest.mark.parametrize("state", ["plan", "tier"])
def test_a_lone_label_or_number_as_the_state(state, export):
    frame = customers().dropna(subset="plan").drop(columns="allowed_mail")
    frame["size"] = np.where(frame[state] == frame[state].iloc[0], 1, 5)
    policy = trained("bc", frame, kinds={}, state=state, action="size")
    file = export(policy)
    values = [*frame[state].unique(), *(["gold", None] if state == "plan" else [4, -1])]
    assert_agrees(file, policy, pd.DataFrame({state: values}))
    assert file(frame).dtype == np.int64


@traces
@pytest.mark.parametrize("name", sorted(x.parent.name for x in RELEASE.glob("*/policy.npz")))
def test_policies_in_the_first_format(name, export):
    policy, log = orlbook.load_policy(RELEASE / name), name.partition("_")[0]
    file, log = export(policy), read_log(RELEASE / f"{log}.npz")
    if log.state is None:
        assert file({}).tolist() == policy.act(np.zeros(1)).tolist()
        return
    rows = log.state_space.to_frame(log.state)
    got, expected = file(rows), policy.act(rows)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-5)
        with pytest.raises(Exception, match="state_0 takes finite numbers"):
            file(rows.assign(state_0=np.nan))
    else:
        assert got.tolist() == expected.tolist()


def with_head(choose):
    class Own(Head):
        kind = "own"

        def __init__(self, *, n_inputs):
            super().__init__(n_inputs=n_inputs)
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(n_inputs, 3, bias=False)

        def forward(self, inputs, previous):
            return choose(self.layer(inputs))

    class Learner(DirectLearner):
        def fit(self, log, rng):
            return [Own(n_inputs=self.replay.whole().state.shape[-1]).requires_grad_(False)]

    return trained(Learner, action="offer")


@traces
def test_a_users_own_head(export):
    policy = with_head(lambda x: x.sin() + torch.ones(len(x), 3).cumsum(1) / 9)
    assert_agrees(export(policy), policy, fresh())


@traces
@pytest.mark.parametrize(
    "choose", [lambda x: torch.as_tensor(np.sin(x.numpy())), lambda x: x if x.sum() > 0 else -x]
)
def test_a_head_that_cannot_be_traced_is_refused_quietly(choose, tmp_path, capfd):
    policy, file = with_head(choose), tmp_path / "policy.onnx"
    file.write_text("the old one")
    with pytest.raises(InputError, match="cannot be exported.*torch operations"):
        policy.export(file)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "the old one"


def test_python_functions_are_refused(tmp_path):
    log = read_log(
        customers().drop(columns="allowed_mail"), columns={"state": STATE, "action": "offer"}
    )
    function = align(log, lambda rows: np.where(rows.paid, "call", "none"))[1]
    for policy in function, GaussianPolicy(lambda x: x, 1.0):
        with pytest.raises(InputError, match="cannot be exported"):
            policy.export(tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    "states", [["low", "très haut", "007"], [3, 10, 2**53 + 1], [0.5, 1.0, 2.25]]
)
def test_a_table_gives_its_likeliest_action_and_refuses_other_states(states, export):
    rows = [
        (x, "abc"[(i + j) % 3], p) for i, x in enumerate(states) for j, p in enumerate((0.6, 0.4))
    ]
    policy = read_policy(pd.DataFrame(rows, columns=["state", "action", "prob"]))
    for form in policy, policy.deterministic():
        assert_agrees(file := export(form), policy, pd.DataFrame({"state": states[::-1] * 2}))
    if "007" in states:
        assert file({"state": [7]}) == policy.act([7]) == policy.act(["007"])
    for state in ("07", "", "low ?") if file.types["state"] == "string" else (7, None):
        with pytest.raises(Exception, match="the table has no row for a state"):
            file({"state": [states[0], state]})


def test_a_table_keeps_within_masks(export):
    table = pd.DataFrame({"state": ["x", "x", "y"], "action": [*"abc"], "prob": [0.6, 0.4, 1]})
    rows = pd.DataFrame({"state": [*"xxyy"], "allowed_a": [1, 0, 1, 0], "allowed_c": [1, 1, 1, 0]})
    assert export(read_policy(table))(rows).tolist() == [*"abcb"]
    assert read_policy(table).act(rows).tolist() == [*"abcb"]
    aligned = align(read_log(rows.assign(action=[*"abcb"], reward=0)), table)[1]
    assert list((file := export(aligned)).types) == ["state", "allowed_a", "allowed_c"]
    assert file(rows).tolist() == [*"abcb"]


@traces
def test_a_tree_ships_only_the_columns_and_labels_that_it_asks_about(export, tmp_path, rng):
    frame = customers(1200).drop(columns="allowed_mail")
    frame["email"] = [f"user{i}@example.org" for i in range(1200)]
    frame["town"] = rng.choice(["Big"] * 14 + [f"Hamlet {i}" for i in range(20)], 1200)
    frame["note"] = rng.choice([None] * 14 + [f"Secret {i}" for i in range(20)], 1200)
    best = np.where(frame.town == "Big", np.where(frame.note.isna(), "call", "none"), "mail")
    frame["reward"] = 1.0 * (frame.offer == best)
    policy = trained("tree", frame, state=["email", "town", "plan", "note"], action="offer")
    assert_agrees(file := export(policy), policy, frame)
    assert list(file.types) == ["town", "note"] and (file(frame) == best).all()
    for word in b"example.org", b"Hamlet", b"Secret", b"plan":
        assert word not in (tmp_path / "policy.onnx").read_bytes()


@traces
def test_wild_cells_are_clipped_inside(export):
    frame = customers().assign(rate=lambda x: x.rate.mask(x.index == 3, -1e9))
    policy = trained("bc", frame, state=["rate", "âge (ans)"], action="dose")
    assert_agrees(export(policy), policy, frame.assign(rate=frame.rate.mask(frame.index == 1)))


def test_a_table_over_pairs_of_labels_has_no_columns_to_export(tmp_path):
    table = TabularPolicy(np.eye(2), state_labels=np.array([["b", 2], ["a", 1]], object))
    with pytest.raises(InputError, match="cannot be exported"):
        table.export(tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("007", "007"),
        (3, 3),
        (0.5, 0.5),
        (True, True),
        (("mail", 5), ["mail", "5"]),
        ("mail,5", ["mail", "5"]),
        (["mail, twice"], "mail, twice"),
    ],
)
def test_always_has_no_input_and_one_row(action, expected, export):
    (got,) = export(always(action))({}).tolist()
    assert got == expected and type(got) is type(expected)


@traces
def test_always_with_an_otherwise_reads_the_mask(export):
    policy = always("mail", otherwise="none")
    assert_agrees(export(policy), policy, customers())


@traces
@pytest.mark.parametrize("otherwise", ["none, hi", ("none", "hi")])
def test_always_over_several_columns_reads_the_masks_of_their_values(export, otherwise):
    policy, rows = always("call,hi", otherwise=otherwise), pd.DataFrame({"allowed_call": [1, 0]})
    file = export(policy)
    assert file.types == {"allowed_call": "bool"}
    assert file(rows).tolist() == policy.act(rows).tolist() == [["call", "hi"], ["none", "hi"]]


@traces
def test_the_command_is_quiet_and_leaves_no_trace_of_the_machine(tmp_path):
    trained("bc", action="offer").save(tmp_path / "secret run")
    file = tmp_path / "new" / "policy.onnx"
    command = [sys.executable, "-m", "orlbook", "export", tmp_path / "secret run", file]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()[1:]]
    types = Exported(file).types
    assert lines == [
        *(["input", x, name] for name, x in types.items()),
        ["output", "string", "action"],
    ]
    assert list(file.parent.iterdir()) == [file]
    for word in "secret", ".py", "site-packages", "pkg.torch", sys.prefix:
        assert word.encode() not in file.read_bytes()


def test_the_command_takes_tables_arrays_and_always(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("state,action,prob\nété,go,1\nhiver,stay,1\n", "latin-1")
    np.save("array.npy", [[0.2, 0.8], [0, 0], [1, 0]])
    for words, states, expected in (
        (["table.csv", "--encoding", "latin-1"], ["hiver", "été"], ["stay", "go"]),
        (["always:go"], [], ["go"]),
        (["array.npy"], [2, 0], [0, 1]),
    ):
        assert main(["export", *words, "out.onnx"]) == 0
        assert Exported("out.onnx")({"state": states}).tolist() == expected
    with pytest.raises(Exception, match="no row for a state"):
        Exported("out.onnx")({"state": [1]})


@pytest.mark.parametrize(
    ("policy", "file", "message"),
    [
        ("nowhere", "out.onnx", "nowhere cannot be read"),
        ("always:go", "notes.txt", "must end in .onnx"),
        ("always:go", "folder.onnx", "is a folder"),
        ("always:go", "notes.txt/out.onnx", "cannot be written"),
        ("folder.onnx", "out.onnx", "policy.npz cannot be read"),
        ("flat.npy", "out.onnx", "[S, A] probabilities"),
        ("short.npy", "out.onnx", "short.npy[1]"),
    ],
)
def test_a_mistake_exits_2(policy, file, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("keep")
    Path("folder.onnx").mkdir()
    np.save("flat.npy", [0.5, 0.5])
    np.save("short.npy", [[0, 0], [0.5, 0.2]])
    assert main(["export", policy, file]) == 2
    assert message in capsys.readouterr().err
    assert Path("notes.txt").read_text() == "keep" and not Path("out.onnx").exists()


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match="pip install onnx onnxruntime onnxscript"):
        always("go").export(tmp_path / "policy.onnx")
