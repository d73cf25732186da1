"""A gradient penalty through every kind of layer, against finite differences in float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from orlbook.dynamics.ensemble import SmoothMLP
from orlbook.fitting import MLP
from orlbook.fitting.compiled.programs import Program
from orlbook.fitting.networks import use_bfloat16
from orlbook.learners.networks.transformer import Transformer


class Leading(MLP):
    def forward(self, x):
        return self.leading(x[:1])


class Attending(Transformer):
    def __init__(self, rng):
        shape = {"n_cues": 1, "n_inputs": 2, "n_actions": 1, "hidden_sizes": [8], "context": 3}
        super().__init__(rng, members=2, family="point", masked=False, **shape)

    def forward(self, x):
        x = x.unflatten(1, (-1, 3))
        return super().forward(x[..., :1], x[..., 1:], torch.ones_like(x[..., 0]).bool()).mode


KINDS = {
    "relu": (lambda rng: MLP([3, 8, 8, 2], rng, members=2), 12),
    "one output": (lambda rng: MLP([3, 16, 1], rng, members=2), 16),
    "wide": (lambda rng: MLP([3, 256, 256, 1], rng, members=2), 128),
    "in blocks": (lambda rng: MLP([3, 512, 1], rng, members=2), 600),
    "layer norm": (lambda rng: MLP([3, 16, 9, 1], rng, members=2, layer_norm=True), 12),
    "first member": (lambda rng: Leading([3, 8, 1], rng, members=2), 12),
    "bfloat16": (lambda rng: MLP([3, 32, 32, 1], rng, members=2, layer_norm=True), 256),
    "silu": (lambda rng: SmoothMLP([3, 8, 8, 2], rng, members=2), 12),
    "attention": (Attending, 12),
}


def penalty(net, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(net(x).square().sum(), x, create_graph=True)
    return slope.square().mean()


class Case:
    def __init__(self, kind):
        (make, rows), self.rng = KINDS[kind], np.random.default_rng(0)
        self.net, self.x = make(self.rng), torch.as_tensor(self.rng.normal(size=(2, rows, 3)))
        self.exact, self.inputs, self.tolerance = deepcopy(self.net).double(), self.x.float(), 1e-3
        if kind == "bfloat16":
            use_bfloat16(self.net)
            self.tolerance = 0.1

    def gradients(self):
        return torch.autograd.grad(penalty(self.net, self.inputs), list(self.net.parameters()))

    def slope_along(self, parameter, direction, step=1e-8):
        ends = []
        for change in step, -2 * step, step:
            parameter.detach().add_(direction, alpha=change)
            ends.append(penalty(self.exact, self.x).item())
        return (ends[0] - ends[1]) / (2 * step)

    def check(self, gradients):
        """Along each parameter's own gradient, which shows its size, and along a random line."""
        for parameter, gradient in zip(self.exact.parameters(), gradients, strict=True):
            size, chance = gradient.norm().item(), self.rng.normal(size=gradient.shape)
            for direction in gradient.double() / size, torch.as_tensor(chance):
                claimed = (gradient * direction).sum().item()
                found = self.slope_along(parameter, direction)
                assert found == pytest.approx(claimed, abs=self.tolerance * size)


@pytest.mark.parametrize("kind", KINDS)
def test_eager_layers_can_be_differentiated_twice(kind):
    case = Case(kind)
    case.check(case.gradients())


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_layers_can_be_differentiated_twice(kind, compiler):
    case = Case(kind)
    case.check(Program(case.gradients, case.x.device)())
