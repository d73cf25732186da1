"""Flow matching and flow Q-learning, on two actions at -1 and 1."""

import numpy as np
import pandas as pd
import pytest
import torch

import orlbook
from orlbook import InputError, read_log
from orlbook.learners import Run
from orlbook.learners.algorithms.fql import integrate
from orlbook.learners.networks.actors import Pushforward

NOISE = torch.special.ndtri((torch.arange(20_000).double() + 0.5) / 20_000)[None, :, None]
FRAME = pd.DataFrame({"state_0": 0.0, "action_0": [-1.0, 1.0] * 50, "reward": [-1.0, 1.0] * 50})


def exact(inputs):
    *_, x, t = inputs.split(1, -1)
    return ((t * x / (1 - t) ** 2).tanh() - x) / (1 - t)


def test_one_euler_step_gives_the_mean_and_ten_give_the_modes():
    one, two, ten = (integrate(exact, NOISE, NOISE, steps) for steps in (1, 2, 10))
    near = [((x.abs() - 1).abs() < 0.1).double().mean().item() for x in (two, ten)]
    assert one.abs().max() < 1e-12 and near[0] == pytest.approx(0.141, abs=1e-3) and near[1] > 0.999


@pytest.mark.slow
def test_the_flows_loss_is_least_at_the_exact_velocity():
    run = Run("fql", read_log(FRAME), hidden_sizes=(64, 64), flow_steps=1, batch_size=512)
    run.train(1500, progress=False)
    point = torch.tensor([[[0, 0.5, 0.5]]])
    assert exact(point).item() == pytest.approx(0.5232, abs=1e-4)
    assert run.learner.flow(point).item() == pytest.approx(0.5232, abs=0.2)


def test_a_critic_of_unit_slope_shifts_each_draw_by_half_over_alpha():
    learner = Run("fql", read_log(FRAME), hidden_sizes=(), alpha=10, relative=False).learner
    with torch.no_grad():
        for parameter in learner.parameters():
            parameter.zero_()
        learner.critic.net.weights[0][:, 1] = 1  # Q = a
        learner.flow.weights[0][:, 1] = -1  # v = -x, so F = 0.9^10 z
        learner.one_pass.weights[0][:, 1], learner.one_pass.biases[0][:] = 0.9**10, 0.05
    learner.noise.normal = lambda *shape: torch.linspace(-1, 1, shape[1]).view(shape)
    loss = learner.one_pass_loss(learner.sample()).mean()
    assert loss.item() == pytest.approx(10 * 0.05**2 - 0.05, abs=1e-6)
    gradients = torch.autograd.grad(loss.sum(), list(learner.one_pass.parameters()))
    assert max(x.abs().max() for x in gradients) < 1e-5


@pytest.mark.parametrize(("settings", "value"), [({}, 2), ({"min_weight": 0.5}, 4)])
def test_the_backup_takes_the_least_of_the_critics_or_their_mean(settings, value):
    frame = FRAME.assign(episode=0, next_state_0=0.0, truncated=np.arange(100) == 99)
    run = Run("fql", read_log(frame), hidden_sizes=(), gamma=0.5, n_critics=2, **settings)
    with torch.no_grad():
        for parameter in run.learner.parameters():
            parameter.zero_()
        run.learner.target_critic.net.biases[0][:, 0, 0] = torch.tensor([2.0, 6.0])
    batch = run.learner.sample()
    assert run.learner.critic_loss(batch).mean().item() == pytest.approx(
        (batch.reward + value / 2).square().mean().item()
    )


def test_the_deployed_action_is_at_a_mode_and_not_between_two():
    draws = torch.linspace(-2, 2, 33)[:, None]
    policy = Pushforward(lambda x: (8 * x[..., 1:]).tanh(), torch.zeros(1, 3, 1), draws)
    assert policy.at(torch.zeros(1, 3, 1)).abs().max() == 0 and policy.mode.abs().min() > 0.9


def test_it_is_sampled_and_valued_but_has_no_density(noise_frame):
    policy = orlbook.train("fql", noise_frame(), steps=3, hidden_sizes=(8,), progress=False)
    assert policy.act(np.zeros((50, 2)), sample=True, seed=0).std(0).min() > 0
    with pytest.raises(InputError, match="no density"):
        policy.log_prob(torch.zeros(1, 2), torch.zeros(1, 2))
    report = orlbook.evaluate(noise_frame(seed=1), policy, gamma=0.9, stochastic=True, steps=5)
    assert report.estimates["dm"].value is not None and report.estimates["dr"].value is None
