"""The compiled layer against torch's products, on shapes that overhang its tiles."""

from itertools import product

import pytest
import torch

from orlbook.fitting.compiled import layer, programs, tracing

COLUMNS = [(1, 1, 1), (5, 3, 1), (32, 304, 1)]
SHAPES = [*COLUMNS, (6, 20, 32), (13, 257, 33), (300, 520, 70)]
ENDINGS = {
    "none": lambda y, gate: y,
    "relu": lambda y, gate: y.relu(),
    "slope": lambda y, gate: torch.ops.aten.threshold_backward(y, gate, 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.compiled)])
def test_every_shape_layout_and_ending_gives_torchs_values(compiler, rng, threads, request):
    def draw(rows, columns, layout="rows"):
        x = torch.as_tensor(rng.normal(size=(2, rows, 2 * columns))).float()
        half = x[..., :columns]
        return {
            "rows": half.contiguous(),
            "columns": half.mT.contiguous().mT,
            "strided": x[..., ::2],
            "shared": half[:1].expand(2, -1, -1),
        }[layout]

    layouts = [("rows", "rows"), ("columns", "rows"), ("shared", "columns"), ("strided", "strided")]
    cases = []
    for i, ((n, k, m), (left, right), ending) in enumerate(product(SHAPES, layouts, ENDINGS)):
        bias = draw(1, m) if (i + i // 12) % 2 else None
        cases.append((draw(n, k, left), draw(k, m, right), bias, draw(n, m, left), ending))
    cases[-2][0][0, 0, 0] = torch.nan

    def work():
        return [
            ENDINGS[ending](x.bmm(weight) if bias is None else bias.baddbmm(x, weight), gate)
            for x, weight, bias, gate, ending in cases
        ]

    module = tracing.trace(work).module
    layer.fuse_layers(module)
    assert module.code.count("orlbook.layer") == len(cases)
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    results = list(programs.compiled(work, None)())
    torch.testing.assert_close(results, work(), atol=2e-4, rtol=1e-4, equal_nan=True)


@pytest.mark.slow
def test_layer_norm_and_its_gradient_give_torchs_values(compiler, rng):
    def draw(*shape):
        return torch.as_tensor(rng.normal(size=shape)).float()

    cases = [(100 + draw(2, n, k), draw(2, n, k)) for n, k in [(1, 1), (13, 64), (9, 33)]]
    cases += [(draw(2, 32, 5).mT, draw(2, 5, 32)), (draw(2, 5, 32), draw(2, 1, 1).expand(2, 5, 32))]

    def work():
        results = []
        for i, (x, gradient) in enumerate(cases):
            x = x.detach().requires_grad_()
            y = torch.layer_norm(x, x.shape[-1:])
            y = y.relu() if i % 2 else y
            results += [y.detach(), *torch.autograd.grad(y, x, gradient)]
        return results

    module = tracing.trace(work).module
    layer.fuse_layers(module)
    assert module.code.count("orlbook.layer_norm") == 2 * len(cases) and "native" not in module.code
    results = list(programs.compiled(work, None)())
    torch.testing.assert_close(results, work(), atol=2e-4, rtol=1e-4)
