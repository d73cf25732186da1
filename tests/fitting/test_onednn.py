import pytest
import torch

from orlbook.fitting import MLP, onednn

pytestmark = pytest.mark.skipif(not onednn.AVAILABLE, reason="this torch has no oneDNN")


@pytest.fixture
def products(monkeypatch):
    """Takes the fast path on any processor, and lists the products that it computes."""
    calls, product = [], onednn.product
    monkeypatch.setattr(onednn, "_PAYS", True)
    monkeypatch.setattr(onednn, "product", lambda *args: calls.append(args) or product(*args))
    return calls


def inputs(rng, *shape):
    return torch.as_tensor(rng.normal(size=shape)).float().requires_grad_()


@pytest.mark.parametrize("rows", [(2, 130), (130,), (2, 2000)], ids=["own", "shared", "blocks"])
def test_outputs_and_gradients_are_those_of_the_plain_path(rows, products, rng, monkeypatch):
    net, x = MLP([128, 160, 129, 2], rng, members=2), inputs(rng, *rows, 128)
    for bias in net.biases:  # away from the kink, where rounding could switch a unit off
        bias.detach().copy_(4 * bias.sign())

    def results():
        output = net(x)
        return [output, *torch.autograd.grad(output.square().sum(), [x, *net.parameters()])]

    fast, count = results(), len(products)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for ours, plain in zip(fast, results(), strict=True):
        assert (ours - plain).norm() <= 1e-5 * plain.norm()
    assert len(products) == count > 0


def test_weight_gradients_that_nobody_asks_for_are_skipped(products, rng):
    x = inputs(rng, 128, 3)
    torch.autograd.grad(MLP([3, 128, 128, 1], rng)(x).sum(), x)
    assert len(products) == 2


def test_narrow_networks_and_small_batches_take_the_plain_path(products, rng):
    MLP([3, 64, 64, 1], rng)(inputs(rng, 256, 3))
    MLP([3, 256, 256, 1], rng)(inputs(rng, 1, 3))
    assert not products
