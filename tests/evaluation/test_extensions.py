"""A user's own estimator, models, learner and head, through public names alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import orlbook
from orlbook import InputError, ope, plots
from orlbook.fitting import MLP
from orlbook.learners import Head, Learner, Settings


@pytest.fixture
def clinic():
    """Treating pays x, and the logger treats large x more often. Treating all is worth 0 a step."""

    def make(n=4000, length=1, **columns):
        rng = np.random.default_rng(0)
        x = rng.normal(size=n)
        chance = 1 / (1 + np.exp(-x))
        action = (rng.random(n) < chance).astype(int)
        frame = pd.DataFrame({"state_0": x, "action": action, "episode": np.arange(n) // length})
        frame["behavior_prob"] = np.where(action, chance, 1 - chance)
        return frame.assign(reward=2 * x + action + rng.normal(0, 0.1, n), **columns)

    return make


class Ridge:
    fits = 0

    def fit(self, x, y):
        Ridge.fits += 1
        self.slope = np.linalg.solve(x.T @ x + 1e-6 * np.eye(x.shape[1]), x.T @ y)

    def predict(self, x):
        return x @ self.slope


class Logistic:
    fits = 0

    def fit(self, x, y):
        Logistic.fits += 1
        self.slope = np.zeros(x.shape[1])
        for _ in range(200):
            self.slope += 4 * x.T @ (y - self.predict_proba(x)[:, 1]) / len(x)

    def predict_proba(self, x):
        p = 1 / (1 + np.exp(-x @ self.slope))
        return np.column_stack([1 - p, p])


@pytest.mark.parametrize("length", [1, 3])
def test_a_users_models_remove_the_confounding(length, clinic):
    frame, model = clinic(6000, length).drop(columns="behavior_prob"), Ridge()
    models = {"behavior_model": Logistic(), "value_model": model}
    report = orlbook.evaluate(frame, orlbook.always(1), gamma=1, markov=True, **models)
    truth = length * (1 + 2 * frame.state_0.mean())
    assert length * frame.reward[frame.action == 1].mean() > truth + 0.7
    assert report.interval[0] < truth < report.interval[1] and report.estimator == "wdr"
    assert report.diagnostics["calibration_error"] < 0.01 and not hasattr(model, "slope")
    if length == 1:
        assert report.estimates["dm"].value == pytest.approx(truth, abs=0.01)


def test_the_logging_policy_is_fitted_once_for_all_candidates(clinic):
    frame, Logistic.fits = clinic(500).drop(columns="behavior_prob"), 0
    candidates = {
        "all": orlbook.always(1),
        "none": orlbook.always(0),
        "some": lambda x: x[:, 0] > 0,
    }
    options = {"gamma": 1, "behavior_model": Logistic(), "value_model": Ridge()}
    table = orlbook.rank(frame, candidates, **options)
    assert Logistic.fits == 5
    for name, policy in candidates.items():
        assert table.value[name] == orlbook.evaluate(frame, policy, **options).value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_model": Ridge}, r"write Ridge\(\)"),
        ({"behavior_model": Ridge()}, "needs the method predict_proba"),
        ({"reward_range": 5}, r"\(low, high\)"),
        ({"reward_range": ("a", "b")}, r"\(low, high\)"),
        ({"estimators": [len]}, "orlbook.Estimator"),
        ({"estimators": [orlbook.Estimator("is", len)]}, "taken"),
        ({"estimators": [orlbook.Estimator("own", lambda e: 0.5)]}, "one term for each"),
    ],
)
def test_a_wrong_argument_is_named(options, message, clinic):
    frame = clinic(60).drop(columns="behavior_prob")
    with pytest.raises(InputError, match=message):
        orlbook.evaluate(frame, orlbook.always(1), gamma=1, steps=6, **options)


def test_an_estimator_of_ones_own_is_reported_drawn_and_not_vouched_for(clinic, tmp_path):
    own = orlbook.Estimator(
        "my <is> $_$",
        lambda e: e.weights.log_final.exp() * e.log.returns(e.gamma),
        description="mine",
    )
    both = orlbook.evaluate(clinic(), orlbook.always(1), gamma=1, estimators=[own, "is"])
    assert both.to_frame().loc[own.name].tolist() == pytest.approx(both.to_frame().loc["is"])
    assert (both.estimator, both.verdict) == ("is", "reliable") and "mine" in repr(both)
    alone = orlbook.evaluate(clinic(), orlbook.always(1), gamma=1, estimators=[own])
    assert alone.verdict == "caution" and [x.code for x in alone.findings] == ["own_estimator"]
    alone.save_html(tmp_path / "page.html")
    assert "my &lt;is&gt;" in (tmp_path / "page.html").read_text()
    assert plots.color(own) != plots.color("is")
    paired = orlbook.Estimator("mean", lambda e: ope.direct_method(e.values), needs=["critic"])
    report = orlbook.evaluate(
        clinic(), "always:1", gamma=1, estimators=[paired], value_model=Ridge()
    )
    assert report.value == pytest.approx(1, abs=0.1)


def test_findings_hold_the_numbers_of_their_sentences(clinic):
    report = orlbook.evaluate(clinic(40), orlbook.always(1), gamma=1, estimators=["wis"])
    (reason,) = (x for x in report.findings if x.code == "small_sample")
    assert reason.numbers["ess"] == report.diagnostics["ess_when_paid"] and not reason.fatal
    assert (reason.problem, reason.next_step) in report.reasons
    assert f"{reason.numbers['ess']:.1f} of 40" in reason.problem


class Linear(Head):
    kind = "linear"

    def __init__(self, *, n_inputs, n_actions):
        super().__init__(n_inputs=n_inputs, n_actions=n_actions)
        self.layer = torch.nn.Linear(n_inputs, n_actions)

    def forward(self, inputs, previous):
        return self.layer(inputs)


@dataclass(frozen=True, kw_only=True)
class GreedySettings(Settings):
    decay: "float" = 0.0


class Greedy(Learner):
    """No actor: it regresses the reward on the state, and deploys the regression."""

    actions, bootstraps, settings_type = ("discrete",), False, GreedySettings

    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.sizes = {"n_inputs": workshop.n_inputs, "n_actions": workshop.n_actions}
        self.critic = MLP([*self.sizes.values()], workshop.rng, members=workshop.members)

    def loss(self, batch):
        q = self.critic(batch.state).gather(-1, batch.action[..., None])[..., 0]
        return (q - batch.reward).square().mean(-1)

    def objectives(self):
        return [self.objective("critic", self.loss)]

    def heads(self, member):
        head = Linear(**self.sizes)
        head.layer.weight.data = self.critic.weights[0][member].T
        head.layer.bias.data = self.critic.biases[0][member, 0]
        return [head]


def test_a_learner_and_a_head_of_ones_own_train_resume_save_and_load(clinic, tmp_path):
    frame = clinic().assign(reward=lambda x: x.state_0 * x.action)
    options = {"learning_rate": 0.02, "progress": False, "decay": 1}
    orlbook.train(Greedy, frame, steps=50, out=tmp_path, **options)
    resumed = orlbook.train(Greedy, frame, steps=200, out=tmp_path, resume=True, **options)
    whole = orlbook.train(Greedy, frame, steps=200, **options)
    loaded = orlbook.load_policy(tmp_path, heads=[Linear])
    for policy in resumed, whole, loaded:
        assert policy.act([-1, 1]).tolist() == [0, 1] and policy.info["algorithm"] == "greedy"
        assert policy.act(frame).tolist() == whole.act(frame).tolist()
    assert loaded.act(1.0, allowed={1: False}) == 0
    assert orlbook.evaluate(frame, loaded, gamma=1, estimators=["wis"]).value > 0.35
    with pytest.raises(InputError, match="kind 'linear'.*heads="):
        orlbook.load_policy(tmp_path)
    with pytest.raises(InputError, match="greedy needs discrete actions"):
        orlbook.train(Greedy, frame.assign(action=0.5))
    ax = Figure().subplots()
    plots.band(ax, whole.curves.step, [whole.curves.critic_loss], Greedy)
    assert ax.lines[0].get_label() == "greedy"
