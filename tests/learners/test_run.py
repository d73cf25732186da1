from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from orlbook import InputError, read_log
from orlbook.fitting import Trainer
from orlbook.learners import Run, Settings, run as _run
from orlbook.learners.algorithms.bc import BC
from orlbook.learners.constraints import Multiplier
from orlbook.learners.settings import parse_settings

QUIET = {"progress": False}


def test_a_seed_fixes_the_result_however_training_is_divided(small_run, same_weights):
    whole, parts, other = small_run(), small_run(), small_run(seed=1)
    for run in whole, other:
        run.train(7, **QUIET)
    parts.train(3, report_every=2, **QUIET)
    parts.train(4, report_every=2, **QUIET)
    assert parts.curves["step"].tolist() == [2, 3, 4, 6, 7]
    assert same_weights(whole, parts)
    assert not same_weights(whole, other)


def test_a_restored_run_goes_on_as_if_unbroken(small_run, same_weights, tmp_path):
    whole, resumed, path = small_run(n_seeds=2), small_run(n_seeds=2), tmp_path / "run.npz"
    whole.train(3, checkpoint=path, **QUIET)
    resumed.restore(path)
    pd.testing.assert_frame_equal(resumed.train(4, **QUIET), whole.train(4, **QUIET))
    assert same_weights(whole, resumed)


def test_a_checkpoint_never_takes_the_place_of_another_runs(noise_frame, same_weights, tmp_path):
    def make(seed):
        return Run("bc", read_log(noise_frame()), seed=seed, hidden_sizes=(4,))

    first, second, resumed, path = make(0), make(1), make(0), tmp_path / "run.npz"
    for run in first, first, second:
        run.train(2, checkpoint=path, **QUIET)
    (kept,) = tmp_path.glob("*/run.npz")
    resumed.restore(kept)
    assert resumed.step == 4 and same_weights(first, resumed)
    resumed.train(1, checkpoint=kept, **QUIET)
    assert sorted(tmp_path.rglob("*.npz")) == [kept, path]
    first.train(1, checkpoint=path, **QUIET)
    make(1).restore(tmp_path / "earlier_2" / "run.npz")


def test_a_run_resumes_with_the_default_that_it_began_with(noise_frame, tmp_path):
    def make(default, **settings):
        fields = [("pull", float, default)]
        kind = make_dataclass("Own", fields, bases=(Settings,), frozen=True, kw_only=True)
        learner = type("Own", (BC,), {"settings_type": kind})
        return Run(learner, read_log(noise_frame()), hidden_sizes=(4,), **settings)

    make(1.0).train(1, checkpoint=tmp_path / "default.npz", **QUIET)
    make(1.0, pull=1.0).train(1, checkpoint=tmp_path / "stated.npz", **QUIET)
    (later := make(2.0)).restore(tmp_path / "default.npz")
    assert later.policies()[0].info["pull"] == 1
    for run, name in (make(2.0), "stated.npz"), (make(2.0, pull=2.0), "default.npz"):
        with pytest.raises(InputError, match="pull = 1.0, not 2.0"):
            run.restore(tmp_path / name)


@pytest.mark.parametrize(
    ("annotation", "good", "kept", "bad"),
    [
        (int | None, 5, 5, 2.5),
        (int | None, None, None, 0),
        (str | None, "huber", "huber", 1),
        (tuple[float, ...], [0.5, 1], (0.5, 1.0), ["a"]),
    ],
)
def test_a_setting_of_ones_own_keeps_its_type(annotation, good, kept, bad):
    fields = [("own", annotation, None)]
    kind = make_dataclass("Own", fields, bases=(Settings,), frozen=True, kw_only=True)
    assert repr(parse_settings(kind, "own", {"own": good}).own) == repr(kept)
    with pytest.raises(InputError, match="own must be"):
        parse_settings(kind, "own", {"own": bad})


def test_each_loss_changes_its_own_network_and_no_other(small_run):
    learner = small_run().learner
    for objective in learner.objectives():
        before = {name: x.clone() for name, x in learner.named_parameters()}
        Trainer([objective], learner.sample).run(1)
        changed = {n for n, x in learner.named_parameters() if not torch.equal(x, before[n])}
        assert changed == {name for name in before if name.startswith(f"{objective.name}.")}


def test_no_gradient_leaks_through_a_target_or_a_weight(small_run):
    """An actor's loss must pass through the critic; nothing else may touch another network."""
    run = small_run()
    learner, through_critic = (
        run.learner,
        ("sac", "bear", "abm", "td3bc", "calql", "edac", "rebrac", "cql", "bcq"),
    )
    trained = {name: x for name, x in learner.named_parameters() if x.requires_grad}
    for objective in learner.objectives():
        loss = objective.loss(learner.sample()).sum()
        gradients = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        reached = {
            n.split(".")[0] for n, g in zip(trained, gradients, strict=True) if g is not None
        }
        passes = objective.name in ("actor", "perturbation") and learner.name in through_critic
        passes |= objective.name == "one_pass"
        assert reached == {objective.name} | ({"critic"} if passes else set())


def test_seeds_in_one_model_do_not_touch_each_other(small_run):
    plain, disturbed = small_run(n_seeds=3), small_run(n_seeds=3)
    for parameter in disturbed.learner.parameters():
        parameter.data[1::3] += 0.1
    a, b = (run.train(4, **QUIET).set_index("member") for run in (plain, disturbed))
    pd.testing.assert_frame_equal(a.loc[[0, 2]], b.loc[[0, 2]], check_exact=True)
    assert not a.loc[1].equals(b.loc[1])


class OnlyOnMeta(TorchDispatchMode):
    """Meta tensors hold no values, so reading one back, which would wait for a GPU, fails too."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for x in result if isinstance(result, tuple | list) else [result]:
            assert not isinstance(x, torch.Tensor) or x.is_meta or x.ndim == 0, function
        return result


def test_a_step_stays_on_the_device_and_reads_nothing_back(small_run, monkeypatch):
    monkeypatch.setattr(_run, "resolve_device", torch.device)
    run = small_run(device="meta", n_seeds=2)
    with OnlyOnMeta():
        losses = run.training.trainer._step()
    assert all(loss.is_meta and loss.shape == (2,) for loss in losses.values())


@pytest.mark.parametrize("violation", [-1.0, 1.0])
def test_a_multiplier_follows_its_violation(violation):
    multiplier = Multiplier(1.0, 1)
    multiplier.charge(torch.tensor([violation]))
    Trainer(multiplier.objectives("dual"), lambda: None).run(5)
    assert multiplier.weight.log().sign().item() == violation


def test_targets_trail_their_networks(noise_frame):
    run = Run("td3bc", read_log(noise_frame()), hidden_sizes=(4,), polyak=0.25)
    before = {name: x.clone() for name, x in run.learner.state_dict().items()}
    run.train(1, **QUIET)
    after = run.learner.state_dict()
    for name in "actor.net.weights.0", "critic.net.weights.0":
        expected = 0.75 * before[name] + 0.25 * after[name]
        torch.testing.assert_close(after[f"target_{name}"], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("algorithm", ["sac", "awac", "cql", "td3bc"])
def test_the_units_of_a_log_do_not_matter(algorithm, noise_frame):
    frame = noise_frame()
    other = frame.assign(
        state_0=1e4 * frame.state_0 + 7e5,
        action_0=50 * frame.action_0 + 9,
        reward=frame.reward / 1e3,
    )
    runs = [Run(algorithm, read_log(x), hidden_sizes=(8,), batch_size=16) for x in (frame, other)]
    curves = [run.train(10, **QUIET) for run in runs]
    first, second = (
        run.policies()[0].act(x[["state_0", "state_1"]])
        for run, x in zip(runs, (frame, other), strict=True)
    )
    np.testing.assert_allclose(second, first * [50, 1] + [9, 0], atol=1e-3)
    np.testing.assert_allclose(curves[1].q_policy, curves[0].q_policy / 1e3, rtol=1e-3)


def test_scores_are_recorded_for_each_seed_and_policies_are_snapshots(noise_frame):
    run = Run("bc", read_log(noise_frame()), n_seeds=2, hidden_sizes=(4,))

    def score(policy):
        return policy.act([[0.0, 0.0]])[0, 0]

    curves, policies = run.train(2, score=score, **QUIET), run.policies()
    run.train(5, **QUIET)
    assert curves["score"].tolist() == [score(policy) for policy in policies]
    assert len({score(policy) for policy in policies + run.policies()}) == 4


def test_progress_goes_to_standard_error(noise_frame, capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE")
    Run("bc", read_log(noise_frame()), hidden_sizes=(4,)).train(3)
    captured = capsys.readouterr()
    assert "/3" in captured.err and not captured.out


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("cqll", {}, "Did you mean 'cql'"),
        ("cql", {"alpah": 1}, "Did you mean 'alpha'"),
        ("cql", {"alpha": -1}, "alpha must lie"),
        ("cql", {"alpha": float("nan")}, "finite number"),
        ("cql", {"variant": "h"}, "'H' or 'rho'"),
        ("cql", {"entropy_weight": -1}, "entropy_weight must lie"),
        ("sac", {"entropy_in_backup": "no"}, "True or False"),
        ("iql", {"expectile": 1}, "expectile"),
        ("bc", {"hidden_sizes": 64}, "a list such as"),
        ("bc", {"hidden_sizes": (64, 0)}, "each of hidden_sizes"),
        ("bc", {"batch_size": 2.5}, "whole number"),
        ("bc", {"gamma": 1.5}, "gamma"),
        ("bc", {"seed": -1}, "seed"),
        ("bc", {"device": "tpu"}, "device"),
        ("bc", {"action_bounds": (-1, 1)}, "hold the actions"),
        ("bc", {"action_bounds": 3}, "low, high"),
    ],
)
def test_mistakes_are_named(algorithm, options, message, noise_frame):
    with pytest.raises(InputError, match=message):
        Run(algorithm, read_log(noise_frame()), **options)


def test_a_continuous_learner_names_those_that_take_discrete_actions(noise_frame):
    with pytest.raises(InputError, match="bc, filtered_bc, bcq, awac, iql, cql"):
        Run("sac", read_log(noise_frame(discrete=True)))


def test_bfloat16_takes_nearly_the_same_steps(small_run):
    exact, rough = (small_run(precision=x).train(3, **QUIET) for x in ("float32", "bfloat16"))
    assert not exact.equals(rough)
    pd.testing.assert_frame_equal(exact, rough, rtol=0.05, atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "half"}, "precision must be"), ({"cuda_graph": True}, "needs device='cuda'")],
)
def test_a_fast_path_that_cannot_be_taken_is_refused(options, message, noise_frame):
    with pytest.raises(InputError, match=message):
        _run.Run("sac", read_log(noise_frame()), **options)
