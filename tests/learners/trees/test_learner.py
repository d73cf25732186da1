"""What a tree learns, and how it goes through training."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor

import orlbook
from orlbook import learners, trees
from orlbook.cli import main


def trial(n, rng, gain=0.5):
    """Under even odds, the rule earns `gain` noise deviations more than either constant action."""
    frame = pd.DataFrame(rng.normal(size=(n, 6))).add_prefix("state_")
    best = np.where(frame.state_0 > 0, frame.state_1 > -0.5, frame.state_2 > 0.5) * 1
    action = rng.integers(2, size=n)
    reward = frame.state_3 + 2 * gain * (action == best) + rng.normal(size=n)
    return frame.assign(action=action, reward=reward, behavior_prob=0.5), best


@pytest.mark.parametrize("gain", [0.5, 0.25])
@pytest.mark.parametrize("seed", range(5))
def test_it_finds_a_rule_of_two_levels(seed, gain):
    rng = np.random.default_rng(seed)
    policy = orlbook.train("tree", trial(3000, rng, gain)[0], depth=2)
    fresh, best = trial(5000, rng)
    assert (policy.act(fresh) == best).mean() >= 0.9


def test_pruning_drops_splits_that_fit_noise():
    frames = [trial(250, np.random.default_rng(seed), 0)[0] for seed in range(8)]
    frames = [x.assign(reward=x.reward + x.action) for x in frames]
    leaves = [
        sum(orlbook.train("tree", x, **options).curves.leaves[0] for x in frames)
        for options in ({}, {"prune": 0})
    ]
    assert leaves[0] <= 10 < leaves[1]


@pytest.mark.parametrize(("gamma", "first"), [(1, "invest"), (0.1, "spend")])
def test_a_delayed_reward_counts_as_gamma_says(gamma, first, rng):
    """Spending pays 1 at once. Investing in the first step leads to a state that pays 3."""
    action = rng.choice(["invest", "spend"], (400, 2))
    rich = np.column_stack([np.zeros(400, bool), action[:, 0] == "invest"])
    state = np.where(rich, "rich", ["start", "poor"])
    reward = (action == "spend") + 3 * rich + rng.normal(0, 0.3, (400, 2))
    frame = pd.DataFrame(
        {"state": state.ravel(), "action": action.ravel(), "reward": reward.ravel()}
    )
    policy = orlbook.train("tree", frame.assign(episode=np.arange(800) // 2), gamma=gamma)
    assert policy.act(["start", "poor", "rich"]).tolist() == [first, "spend", "spend"]


def test_later_steps_count_for_less(rng):
    """Action 1 earns 1 in the first step, and costs 2 in the second."""
    t, action = np.arange(2000) % 2, rng.integers(2, size=2000)
    frame = pd.DataFrame({"episode": np.arange(2000) // 2, "action": action, "behavior_prob": 0.5})
    frame["reward"] = action * (1 - 3 * t)
    policies = [orlbook.train("tree", frame, depth=0, gamma=gamma) for gamma in (0.3, 1)]
    assert [x.act(frame[:1])[0] for x in policies] == [1, 0]


def test_the_best_constant_undoes_confounding_and_needs_no_states(rng):
    ill = rng.normal(size=1000)
    action = np.where(ill + rng.logistic(size=1000) > 0, "drug", "rest")
    reward = 0.5 * (action == "drug") - 2 * ill + rng.normal(size=1000)
    frame = pd.DataFrame({"state_0": ill, "action": action, "reward": reward})
    assert orlbook.train("tree", frame, depth=0).rules() == "action = 'drug'  # 1,000 rows"
    blind = {"behavior_model": DummyClassifier(), "value_model": DummyRegressor()}
    assert set(orlbook.train("tree", frame, depth=0, **blind).act(frame)) == {"rest"}
    for depth in 0, 2:
        policy = orlbook.train("tree", frame[["action", "reward"]], depth=depth)
        assert set(policy.act(frame)) == {"rest"}


def test_numbered_states_are_grouped_in_any_order(rng):
    state, action = rng.integers(12, size=1500), rng.integers(2, size=1500)
    frame = pd.DataFrame({"state": state, "action": action, "reward": 1.0 * (action == state % 2)})
    assert orlbook.train("tree", frame, depth=1).act(np.arange(12)).tolist() == [0, 1] * 6


def test_a_split_may_serve_only_the_rows_where_the_best_is_forbidden(rng):
    x, phone = rng.normal(size=1500), rng.random(1500) < 0.5
    action = np.array(["none", "mail", "call"])[rng.integers(2 + phone)]
    fallback = np.where(x > 0, "mail", "none")
    frame = pd.DataFrame({"state_0": x, "action": action, "allowed_call": phone})
    frame["reward"] = 3.0 * (action == "call") + (action == fallback)
    policy = orlbook.train("tree", frame, depth=1)
    assert (policy.act(frame) == np.where(phone, "call", fallback)).mean() > 0.98
    assert (policy.act(frame, sample=True, seed=0) == policy.act(frame)).all()


def test_a_run_takes_no_steps_and_resumes(rng, tmp_path):
    frame, options = trial(250, rng)[0], {"out": tmp_path, "value_model": DummyRegressor()}
    first = orlbook.train("tree", frame, steps=10**12, **options)
    assert list(first.curves) == ["step", "member", "leaves", "training_gain"]
    with pytest.raises(orlbook.InputError, match="already holds a run"):
        orlbook.train("tree", frame, **options)
    with pytest.raises(orlbook.InputError, match="depth = 2, not 1"):
        orlbook.train("tree", frame, depth=1, resume=True, **options)
    again = orlbook.train("tree", frame, steps=0, resume=True, **options)
    assert again.rules() == first.rules() and again.curves.equals(first.curves)


def test_each_seed_has_its_own_folds(rng):
    run = learners.Run(trees.Tree, orlbook.read_log(trial(250, rng)[0]), n_seeds=3)
    run.train(5, score=lambda policy: policy.info["member"])
    curves = run.train(5)
    assert curves.score.tolist() == [0, 1, 2] and curves.training_gain.nunique() == 3
    with pytest.raises(orlbook.InputError, match="takes no steps"):
        learners.fine_tune(run, "CartPole-v1", 200, rng)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_sizes": (8,)}, "no setting 'hidden_sizes'"),
        ({"depth": -1}, "0 or more"),
        ({"depth": 7}, "depth must lie in"),
        ({"precision": "bfloat16"}, "for networks"),
        ({"value_model": "forest"}, "needs the method fit"),
    ],
)
def test_a_wrong_setting_is_named(settings, message, rng):
    with pytest.raises(orlbook.InputError, match=message):
        orlbook.train("tree", trial(50, rng)[0], **settings)


def test_the_command_prints_the_rules(rng, tmp_path, capsys):
    trial(250, rng)[0].to_csv(log := str(tmp_path / "log.csv"), index=False)
    assert main(["train", "tree", log, "--out", str(tmp_path), "-p", "depth", "1"]) == 0
    printed = capsys.readouterr().out
    assert orlbook.load_policy(tmp_path).rules() in printed and "steps" not in printed


def test_a_direct_learner_of_ones_own(rng):
    class Fixed(learners.Head):
        kind = "fixed"

        def forward(self, inputs, previous):
            return torch.tensor(self.config["logits"]).expand(len(inputs), -1)

    class Commonest(learners.DirectLearner):
        def fit(self, log, rng):
            return [Fixed(logits=self.replay.whole().action[0].bincount().float().tolist())]

    frame = trial(5, rng)[0].assign(action=list("abbcb"))
    assert set(orlbook.train(Commonest, frame).act(frame)) == {"b"}


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_tree_knows_its_training_rows(first, rng):
    """Its actions are in their order of appearance, and a network's in that of the alphabet."""
    frames = [trial(250, rng)[0].replace({"action": {0: "a", 1: "b"}}) for _ in range(2)]
    frames[0].loc[0, "action"] = first
    policy = orlbook.train("tree", frames[0])
    seen, fresh = ({x.code for x in orlbook.evaluate(x, policy).findings} for x in frames)
    assert "trained_on_this_log" in seen - fresh
