"""The kernels against torch, on shapes that overhang their vectors, and in every layout."""

import re
import shutil
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from orlbook.fitting import MLP, Objective, Trainer
from orlbook.fitting.compiled.library import SOURCES
from orlbook.fitting.compiled.recording import Call, UnrecordableError, record
from orlbook.fitting.compiled.tape import Tape

aten = torch.ops.aten
# The macro gives sixteen lanes on any processor.
BUILDS = ["g++ -mno-avx", "g++ -D__AVX512F__", "clang++"]
LAYOUTS = "rows", "columns", "strided", "shared"


@pytest.fixture(
    autouse=True, params=[None, *(pytest.param(x, marks=pytest.mark.compiled) for x in BUILDS)]
)
def build(request, compiler, monkeypatch):
    if request.param:
        if not shutil.which(request.param.split()[0]):
            pytest.skip(f"there is no {request.param}")
        monkeypatch.setenv("CXX", request.param)


@pytest.fixture
def draw(rng):
    def draw(rows, columns, layout="rows"):
        x = torch.as_tensor(rng.normal(size=(2, rows, 2 * columns))).float()
        half = x[..., :columns]
        return {
            "rows": half.contiguous(),
            "columns": half.mT.contiguous().mT,
            "strided": x[..., ::2],
            "shared": half[:1].expand(2, -1, -1),
        }[layout]

    return draw


def replayed(work, *, by_torch=(), **tolerance):
    """Checks a second replay, which finds its memory used. Returns the names of the kernels."""
    tape = Tape(record(work))
    assert {x.name for x in tape.steps if isinstance(x, Call)} == set(by_torch)
    tape()
    assert_close(list(tape()), list(work()), equal_nan=True, **tolerance)
    return [x.kernel for x in tape.steps if not isinstance(x, Call)]


ENDINGS = {
    "none": lambda y, gate: y,
    "relu": lambda y, gate: y.relu(),
    "relu in place": lambda y, gate: y.relu_(),
    "slope": lambda y, gate: aten.threshold_backward(y, gate, 0),
}
COLUMNS = [(1, 1, 1), (5, 3, 1), (32, 304, 1)]
SHAPES = [*COLUMNS, (6, 20, 32), (13, 257, 33), (7, 1, 128), (64, 64, 128), (261, 270, 270)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_product_in_every_layout_and_with_every_ending(draw, shape):
    (n, k, m), cases = shape, []
    for left, right, ending, sparse in product(LAYOUTS, LAYOUTS[:3], ENDINGS, (False, True)):
        bias = [None, draw(1, m), draw(n, m, left), draw(1, m), draw(1, 1)][len(cases) % 5]
        x = draw(n, k, left)
        x[0, 0, 0] = torch.nan if len(cases) % 7 == 0 else 1
        cases.append((x, draw(k, m, right), bias, draw(n, m), ENDINGS[ending], sparse))

    def work():
        for x, weight, bias, gate, ending, sparse in cases:
            x = x.relu() if sparse else x
            yield ending(x.bmm(weight) if bias is None else bias.baddbmm(x, weight), gate)

    kernels = replayed(lambda: list(work()), atol=2e-4, rtol=1e-4)
    assert kernels.count("product") == len(cases)
    if n * m > 1:
        assert "formula_threshold_backward" not in kernels


def test_an_activation_is_not_fused_away_from_another_reader(draw):
    x, weight, gate = draw(5, 3), draw(3, 4), draw(5, 4)

    def work():
        shared, kept, part = (x @ weight for _ in range(3))
        own = x.clone()
        late = own @ weight
        own.mul_(2)
        part[:, :2].relu_()
        above_one = aten.threshold_backward(x @ weight, gate, 1)
        return [shared.relu() + shared, kept.relu(), kept, part, late.relu(), above_one]

    replayed(work)


def test_layer_norm_and_its_gradient(draw):
    cases = [(100 + draw(n, k), draw(n, k)) for n, k in [(1, 1), (13, 64), (9, 33)]]
    cases += [(draw(5, 32, "columns"), draw(5, 32)), (draw(5, 32), draw(1, 1).expand(2, 5, 32))]

    def work():
        for i, (x, gradient) in enumerate(cases):
            x = x.detach().requires_grad_()
            y = torch.layer_norm(x, x.shape[-1:], eps=10.0**-i)
            y = y.relu() if i % 2 else y
            yield from [y.detach(), *torch.autograd.grad(y, x, gradient)]

    kernels = replayed(lambda: list(work()), atol=2e-4, rtol=1e-4)
    assert kernels.count("layer_norm") == 2 * len(cases)


def formulas(a, b, c):
    unary = ["neg", "reciprocal", "abs", "sgn", "sqrt", "exp", "expm1", "log", "log1p", "tanh"]
    unary += ["sigmoid", "relu"]
    binary = ["add", "sub", "rsub", "mul", "div", "maximum", "minimum", "logical_and"]
    binary += ["eq", "lt", "le", "gt", "ge"]
    return [
        *(getattr(torch, name)(a) for name in unary),
        *(getattr(torch, name)(a, b) for name in binary),
        *(getattr(aten, f"{x}_backward")(c, c.flip(0)) for x in ("tanh", "sigmoid", "silu")),
        functional.silu(a),
        functional.softplus(a),
        functional.softplus(c, beta=2, threshold=3),
        aten.softplus_backward(c, a, 2, 3),
        aten.threshold_backward(b, a, 0.5),
        c.add(1.5, alpha=3),
        c.addcmul(c, c, value=0.5),
        c.lerp(c * c, 0.2),
        a.clamp(-1, 2),
        a.clamp(min=0),
        a.clamp(max=b),
        a.where(b > 0, c),
        a.masked_fill(~((b > 0) | (c > 0)), -torch.inf),
        a**2,
    ]


def test_every_formula_is_right_to_a_few_ulps_at_any_size(rng):
    sizes = np.r_[10 ** rng.uniform(-30, 30, 500), rng.uniform(0, 80, 500), rng.uniform(0, 2, 999)]
    special = [0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, 3e38, 200, -200]
    a = torch.tensor(np.r_[sizes * rng.choice([-1, 1], len(sizes)), special]).float()
    b, c = a[rng.permutation(len(a))], torch.tensor(rng.uniform(2, 3, len(a))).float()
    b[::5] = a[::5]
    kernels = replayed(lambda: formulas(a, b, c), by_torch=["flip"], atol=1e-37, rtol=2e-6)
    defined = re.findall(r"^FORMULA\((\w+)", (SOURCES / "formulas.h").read_text("utf-8"), re.M)
    assert {f"formula_{name}" for name in defined} <= set(kernels)


@pytest.mark.parametrize(("left", "right"), [*product(LAYOUTS, repeat=2)])
def test_arithmetic_broadcasts_and_writes_in_any_layout(draw, left, right):
    a, b, row, column = draw(5, 11, left), draw(5, 11, right), draw(1, 11), draw(5, 1, right)

    def work():
        changed, flags = a.clone(), a > 0
        changed[..., 1::3].mul_(column).mT.add_(b[..., 1::3].mT)
        changed[0, 2].fill_(3)
        changed[1, :, 4].zero_()
        joined = torch.cat([a, column.expand(2, 5, 9), b[..., :5]], -1), torch.stack([a, b], 1)
        casts = flags.logical_and_(b > row).float(), (3 * a).long().float(), b.long().bool()
        return [a * b, a - row, column / b, a.mT[..., None] + b[0, 0], changed, *joined, *casts]

    replayed(work)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reductions_over_any_axes(draw, layout):
    x, gappy = draw(19, 43, layout), draw(19, 43)
    gappy[0, 3, 5], gappy[1, 4] = torch.nan, -torch.inf

    def work():
        for y, axes in product((x, gappy), [0, 1, -1, (0, 1), (0, 2), (1, 2), (0, 1, 2)]):
            yield from (y.sum(axes), y.mean(axes, True), y.amax(axes), y.amin(axes, True))
            yield y.logsumexp(axes)
        yield from (x.sum(), x.mean(), x[0, 0, 0].sum(), x[:, :1].sum(1))
        for function, axis in product((torch.softmax, torch.log_softmax), (1, 2)):
            y = function(z := x.detach().requires_grad_(), axis)[1, 2:9:2]
            yield from (y.detach(), *torch.autograd.grad(y, z, x[0, :4]))

    replayed(lambda: list(work()), atol=2e-5, rtol=1e-5)


def test_what_has_no_kernel_is_left_to_torch(draw):
    x, large = draw(4, 3), torch.tensor([2**40, 2**40 + 1])

    def work():
        values, places = x.max(-1)
        halves = torch.div(x, 0.5, rounding_mode="floor")
        return [values + 1, x[:, places[0]].cos() * 2, large == large[1], x.double() + 1, halves]

    replayed(work, by_torch=["max", "index", "cos", "eq", "_to_copy", "add", "div"])


def test_a_constant_that_the_step_changes_starts_afresh(draw):
    x = draw(2, 2)
    replayed(lambda: [torch.ones(2, out=x[1, 0]).add_(1).clone()], by_torch=["ones"])
    replayed(lambda: [torch.zeros(2, 2, 2).add_(x), torch.tensor([1.0, 2.0]).mul_(x[0, 0])])


@pytest.mark.parametrize(
    "read", [float, torch.nonzero, lambda x: x[x > 0], torch.unique, lambda x: x * 1j]
)
def test_a_step_that_depends_on_values_is_not_recorded_and_is_undone(read):
    x = torch.ones(1)
    with pytest.raises(UnrecordableError):
        record(lambda: [read(x.add_(1))])
    assert x == 1


def test_the_number_of_threads_changes_no_bit(draw, request):
    x, before = draw(515, 70), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))

    def trained(threads):
        torch.set_num_threads(threads)
        net = MLP([70, 300, 260, 3], np.random.default_rng(0), members=2, layer_norm=True)
        objective = Objective("a", lambda x: net(x).square().mean((1, 2)), [*net.parameters()], 0.1)
        Trainer([objective], lambda: x, compile=True).run(2)
        return net.state_dict()

    assert_close(trained(1), trained(3), atol=0, rtol=0)
