import numpy as np
import pandas as pd
import pytest
import torch

from orlbook import InputError, read_log
from orlbook.fitting.noise import Noise
from orlbook.learners import Histories, Learner, NSteps, Run, Transitions
from orlbook.learners.replay import Replay
from orlbook.learners.trained.units import Units


def replay_of(columns, *, members=1, **options):
    log = read_log(pd.DataFrame({"action": 0} | columns))
    return Replay(log, Units.fit(log), gamma=0.5, members=members, **options)


class InOrder:
    """Draws the first rows in turn, or those given."""

    device = torch.device("cpu")

    def __init__(self, rows=None):
        self.rows = rows

    def integers(self, high, *shape):
        return torch.tensor(self.rows or range(shape[-1])).expand(shape)


def rewards_of(log):
    return {"raw": log.reward}


def discounts(replay):
    return replay.whole().discount[0].tolist()


ROWS = {"episode": [0, 0, 0, 1, 1], "state": [0, 1, 2, 3, 4], "reward": [1.0, 2.0, 4.0, 8.0, 16.0]}
ENDED = ROWS | {"terminated": [0, 0, 1, 0, 0]}
WHOLE = ENDED | {"next_state": [1, 2, 0, 4, 0]}


def test_termination_cuts_the_bootstrap_and_truncation_does_not():
    assert discounts(replay_of(WHOLE)) == [0.5, 0.5, 0, 0.5, 0.5]


def test_a_truncated_row_with_no_next_state_is_left_out_except_for_cloning():
    assert discounts(replay_of(ENDED)) == [0.5, 0.5, 0, 0.5]
    assert len(replay_of(ENDED, bootstraps=False)) == 5


def test_episodes_that_end_for_no_stated_reason_are_terminated():
    assert discounts(replay_of(ROWS)) == [0.5, 0.5, 0, 0.5, 0]


def test_a_log_of_single_steps_loses_no_row():
    assert discounts(replay_of({"state": [0, 1], "reward": [0, 1], "terminated": 0})) == [0, 0]


@pytest.mark.parametrize(
    ("length", "returns", "discount", "end"),
    [
        (2, [2, 4, 4, 16, 16], [0.25, 0, 0, 0.25, 0.5], [2, 0, 0, 0, 0]),
        (9, [3, 4, 4, 16, 16], [0, 0, 0, 0.25, 0.5], [0, 0, 0, 0, 0]),
    ],
)
def test_segments_stop_with_their_episode_and_scaling_keeps_values(length, returns, discount, end):
    replay = replay_of(WHOLE)
    segment = NSteps(length)(replay, 5, InOrder())
    assert torch.equal(segment.first_step.reward, replay.whole().reward)
    assert segment.discount[0].tolist() == discount
    assert segment.next_state[0].argmax(-1).tolist() == end
    scaled_zero = torch.tensor(-replay.offset / replay.scale)
    in_log_units = replay.offset + replay.scale * segment.backup(scaled_zero)
    assert in_log_units[0].tolist() == pytest.approx(returns, abs=1e-5)


@pytest.mark.parametrize("sampler", [NSteps, Histories])
def test_a_sampler_takes_at_least_one_step(sampler):
    with pytest.raises(InputError, match="length must be a whole number, 1 or more"):
        sampler(0)


def test_scaled_rewards_have_no_mean_and_unit_spread():
    replay = replay_of(WHOLE)
    std, mean = torch.std_mean(replay.whole().reward, correction=0)
    assert (std.item(), mean.item()) == pytest.approx((1, 0), abs=1e-6)


@pytest.mark.parametrize("reward", [0.0, 0.1])
def test_constant_rewards_scale_to_zero(reward):
    replay = replay_of(WHOLE | {"reward": reward, "terminated": 0})
    assert replay.whole().reward.abs().max() < 1e-12


def test_each_seed_draws_only_its_own_new_rows(rng):
    replay = replay_of(WHOLE, members=2)
    logs = [read_log(pd.DataFrame(WHOLE | {"action": 0, "reward": r})) for r in (100, -100)]
    before = replay.fingerprint
    replay.add_fields(rewards_of)
    replay.extend(logs, rewards_of)
    batch = Transitions()(replay, 200, Noise(rng, torch.device("cpu")))
    rewards = (replay.scale * batch.reward + replay.offset * (1 - batch.discount)).round()
    assert [set(np.unique(row)) - set(ROWS["reward"]) for row in rewards] == [{100}, {-100}]
    assert batch.raw.tolist() == rewards.tolist()
    assert NSteps(9)(replay, 1, InOrder([8])).discount.tolist() == [[0.25], [0.25]]
    assert replay.fingerprint != before
    with pytest.raises(InputError, match="one for each seed"):
        replay.extend(logs[:1], rewards_of)


def test_the_next_action_never_comes_from_another_episode():
    frame = pd.DataFrame({"episode": [0, 0, 0, 1, 1], "action_0": [-1, -0.5, 0, 0.5, 1]})
    frame = frame.assign(state_0=range(5), next_state_0=[1, 2, 9, 4, 9], reward=0.0)
    log = read_log(frame.assign(truncated=[False, False, True, False, True]))
    ahead = Run("rebrac", log, hidden_sizes=()).learner.replay.whole().next_action
    assert ahead.flatten().nan_to_num(7).tolist() == [-0.5, 0, 7, 1, 7]


def test_a_history_stops_at_its_episodes_start_and_its_padding_has_no_weight():
    batch = Histories(3)(replay_of(WHOLE), 15, InOrder())
    assert batch.rows[0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [3, 3, 3], [3, 3, 4]]
    assert batch.real[0].sum(-1).tolist() == [1, 2, 3, 1, 2]
    assert batch.mean(batch.rows).item() == pytest.approx((0 + 1 + 3 + 3 + 7) / 9)


def test_an_extra_field_follows_its_row_when_another_is_left_out():
    replay = replay_of(
        ENDED
        | {"episode": [1, 1, 1, 0, 0]}
        | {"terminated": [0, 0, 0, 0, 1], "truncated": [0, 0, 1, 0, 0]}
    )
    replay.add_fields(rewards_of)
    batch = replay.whole()
    in_log_units = replay.scale * batch.reward + replay.offset * (1 - batch.discount)
    assert len(replay) == 4 and batch.raw[0].tolist() == pytest.approx(in_log_units[0], abs=1e-4)


class Cloning(Learner):
    bootstraps = False

    def __init__(self, settings, workshop):
        super().__init__(settings, workshop)
        self.actor = workshop.actor()

    def loss(self, batch):
        return -self.actor(batch.state).log_prob(batch.action)

    def objectives(self):
        return [self.objective("actor", self.loss)]


COIN = pd.DataFrame({"action": [0, 1] * 20, "reward": 0.0})


def cloned(kind, steps=150):
    run = Run(kind, read_log(COIN), hidden_sizes=(), learning_rate=0.02)
    run.train(steps, progress=False)
    return run.learner.actor(torch.ones(1, 1, 1)).probs.flatten().tolist()


def test_weights_tilt_a_loss_that_gives_a_value_for_each_row():
    class Weighted(Cloning):
        def extra_fields(self, log):
            return {"weight": 1 + 3 * log.action.numpy()}

    assert cloned(Weighted) == pytest.approx([0.2, 0.8], abs=0.03)


def test_a_loss_may_give_one_value_for_each_seed_but_not_one_for_all():
    class BySeed(Cloning):
        def loss(self, batch):
            return super().loss(batch).mean(-1)

    class Pooled(Cloning):
        def loss(self, batch):
            return super().loss(batch).mean()

    assert cloned(BySeed, 5) == cloned(Cloning, 5)
    with pytest.raises(InputError, match="for each seed and row"):
        cloned(Pooled, 1)


def test_losses_may_be_listed_by_name_but_there_must_be_one():
    by_name = {"objectives": Learner.objectives, "actor_loss": Cloning.loss}
    assert cloned(type("Named", (Cloning,), by_name | {"trains": ("actor",)}), 5) == cloned(
        Cloning, 5
    )
    with pytest.raises(InputError, match="idle trains nothing"):
        cloned(type("Idle", (Cloning,), by_name))


@pytest.mark.parametrize(
    "fields",
    [
        {"cost": np.ones(39)},
        {"reward": np.ones(40)},
        {"weight": -np.ones(40)},
        {"weight": [0] * 40},
    ],
)
def test_an_extra_field_that_does_not_fit_is_refused(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        cloned(type("Misfit", (Cloning,), {"extra_fields": lambda self, log: fields}))


def paying(changes, *, usual="noise", length=10):
    """1,000 rows. Episodes terminate, so row 9 is an ending if they have ten steps."""
    reward = {"noise": np.random.default_rng(0).normal(size=1000), "nothing": np.zeros(1000)}[usual]
    reward[list(changes)] = list(changes.values())
    rows = np.arange(1000)
    frame = pd.DataFrame({"episode": rows // length, "state_0": rows % 7, "action": rows % 2})
    return read_log(frame.assign(reward=reward, terminated=rows % length == length - 1))


@pytest.mark.parametrize(
    ("changes", "length"),
    [
        ({5: -9999}, 10),
        ({5: 999999, 70: 999999}, 1),
        ({9: 2147483647}, 10),
        (dict.fromkeys(range(30), -1e20), 10),
    ],
)
def test_wild_rewards_are_named_unless_the_learner_ignores_their_size(changes, length):
    log = paying(changes, length=length)
    with pytest.raises(InputError, match=f"rewards, {len(changes)} lie so far out"):
        Run("cql", log, hidden_sizes=()).train(1, progress=False)
    assert len(Run("bc", log, hidden_sizes=()).train(1, progress=False)) == 1


@pytest.mark.parametrize(
    ("changes", "usual"),
    [
        ({5: 100}, "noise"),
        ({9: 10_000}, "noise"),
        (dict.fromkeys(range(0, 1000, 100), 10_000), "noise"),
        ({5: 1e9}, "nothing"),
        ({5: 1, 6: 1e-17}, "nothing"),
    ],
    ids=["long tail", "goal", "sales", "sparse", "rounding"],
)
def test_a_rare_prize_is_not_wild(changes, usual):
    curves = Run("cql", paying(changes, usual=usual), hidden_sizes=()).train(1, progress=False)
    assert curves.step.tolist() == [1]
