import pytest
import torch

from orlbook.fitting.networks import MLP, Scaler, frozen_copy, in_chunks, one_hot, use_bfloat16


@pytest.mark.parametrize("shared", [True, False])
def test_each_member_is_an_ordinary_relu_network(shared, rng):
    net, x = MLP([3, 5, 2], rng, members=4), torch.as_tensor(rng.normal(size=(4, 7, 3))).float()
    for i, output in enumerate(net(x[0] if shared else x)):
        hidden = (x[0 if shared else i] @ net.weights[0][i] + net.biases[0][i]).relu()
        torch.testing.assert_close(output, hidden @ net.weights[1][i] + net.biases[1][i])


def test_a_frozen_copy_does_not_follow_its_original(rng):
    net, x = MLP([2, 1], rng), torch.ones(1, 2)
    copy, before = frozen_copy(net), net(x).detach()
    net.biases[0].data += 1
    assert torch.equal(copy(x), before) and not copy(x).requires_grad


def test_vectors_are_standardized_and_constants_vanish():
    x = torch.tensor([[1e9 + 1, 0.1], [1e9 + 3, 0.1]], dtype=torch.float64)
    assert Scaler.fit(x)(x).tolist() == [[-1, 0], [1, 0]]


def test_one_hot_vectors_are_left_alone():
    scaler = Scaler.fit(torch.tensor([0, 2]))
    assert scaler(one_hot(torch.tensor([2, 0]), 3)).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_chunks_join_to_the_whole():
    rows = torch.arange(10_000)
    assert torch.equal(in_chunks(torch.neg, rows), -rows)


def outputs_and_gradients(net, x):
    output = net(x)
    return [output, *torch.autograd.grad(output.square().mean(), list(net.parameters()))]


def test_a_batch_in_blocks_gives_what_it_would_whole(rng):
    net, x = MLP([3, 512, 2], rng, members=2), torch.as_tensor(rng.normal(size=(700, 3))).float()
    assert len(x) > 2 * net._block_rows
    in_blocks, net._block_rows = outputs_and_gradients(net, x), len(x)
    torch.testing.assert_close(in_blocks, outputs_and_gradients(net, x))


def test_bfloat16_stays_close_to_float32_and_returns_it(rng):
    net, x = MLP([3, 64, 64, 2], rng), torch.as_tensor(rng.normal(size=(256, 3))).float()
    plain = outputs_and_gradients(net, x)
    use_bfloat16(net)
    for exact, rounded in zip(plain, outputs_and_gradients(net, x), strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("k", [1.0, 1e6])
def test_layer_norm_bounds_an_output_however_far_off_the_input(k, rng):
    outputs = []
    for layer_norm in False, True:
        net = MLP((1, 4, 1), rng, layer_norm=layer_norm).requires_grad_(False)
        for weight, values in zip(net.weights, ([1, -1, 1, -1], [1, 0, 1, 0]), strict=True):
            weight.copy_(torch.tensor(values).view_as(weight))
        for bias in net.biases:
            bias.zero_()
        outputs.append(net(torch.tensor([[k]])).item())
    assert outputs == pytest.approx([2 * k, 2], rel=1e-4)
