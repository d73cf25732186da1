"""Networks with a leading axis of independent members: seeds, folds or an ensemble."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from orlbook._utils.limits import check_network, check_table
from orlbook.fitting.supply import is_recording

Network = TypeVar("Network", bound=nn.Module)
# On a CPU, a large batch goes through in blocks whose activations fit the cache. Whole, they would
# also be mapped afresh from the system at every step, which costs as much as a fifth of it.
_BLOCK_ENTRIES = 2**18


class MLP(nn.Module):
    """`members` ReLU networks of the same `sizes`, run as one batched product per layer.

    Maps [members, n, sizes[0]], or [n, sizes[0]] for an input they share, to
    [members, n, sizes[-1]].

    Args:
        sizes: The widths of the input, of each hidden layer and of the output.
        rng: For the first weights, which are uniform within 1 / sqrt(fan-in).
        members: How many networks there are.
        last_scale: A factor on the first weights of the last layer.
        layer_norm: Standardize each hidden layer over its units, before the ReLU, with no gain or
            shift. An output is then within |w| sqrt(width) of its bias, however far off the input.

    Raises:
        InputError: If they would not fit in memory.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        *,
        members: int = 1,
        last_scale: float = 1.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        check_network(sizes, members=members)
        self.sizes, self.members = list(sizes), members
        self.layer_norm, self._bfloat16 = layer_norm, False
        self._block_rows = max(_BLOCK_ENTRIES // (members * max(sizes)), 256)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        self._lists, self._keys = (self.weights, self.biases), [*map(str, range(len(sizes) - 1))]
        for layer, (n_in, n_out) in enumerate(pairwise(sizes), start=2):
            bound = n_in**-0.5 * (last_scale if layer == len(sizes) else 1)
            for store, rows in (self.weights, n_in), (self.biases, 1):
                draws = rng.uniform(-bound, bound, (members, rows, n_out))
                store.append(torch.as_tensor(draws, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        """Run the networks.

        Args:
            x: [members, n, inputs], or [n, inputs].

        Returns:
            [members, n, outputs].
        """
        return self.leading(x.expand(self.members, -1, -1))

    def leading(self, x: Tensor) -> Tensor:
        """Run only the first k networks.

        Args:
            x: [k, n, inputs].

        Returns:
            [k, n, outputs].
        """
        # Reaching a ParameterList, and indexing it, each cost as much as a small layer.
        weights, biases = self._lists
        layers = [(getattr(weights, key), getattr(biases, key)) for key in self._keys]
        members, rows, _ = x.shape
        if members < self.members:
            layers = [(weight[:members], bias[:members]) for weight, bias in layers]
        if self._bfloat16:
            layers[:-1] = [(weight.bfloat16(), bias.bfloat16()) for weight, bias in layers[:-1]]
        if is_exporting():
            return _through(layers, x, torch.baddbmm, self.layer_norm)
        layer = torch.baddbmm if is_recording() or not x.is_cpu else _eager_layer
        if x.is_cpu and rows > 2 * self._block_rows:
            parts = x.split(self._block_rows, 1)
            return torch.cat([_through(layers, part, layer, self.layer_norm) for part in parts], 1)
        return _through(layers, x, layer, self.layer_norm)


def _through(
    layers: Sequence[tuple[Tensor, Tensor]],
    x: Tensor,
    layer: Callable[..., Tensor],
    layer_norm: bool,
) -> Tensor:
    for depth, (weight, bias) in enumerate(layers):
        if depth and layer_norm:
            x = torch.layer_norm(x, x.shape[-1:])
        x = x.relu_() if depth else x
        x = layer(bias, x if x.dtype == weight.dtype else x.to(weight.dtype), weight)
    return x


def _eager_layer(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    members, _, outputs = weight.shape
    if outputs == 1 and members > 1:  # a batched product with one column is several times slower
        return (x * weight.mT).sum(-1, keepdim=True).add_(bias)
    return torch.baddbmm(bias, x, weight)


def use_bfloat16(model: nn.Module) -> None:
    """Compute the hidden layers of every MLP in `model` in bfloat16.

    Weights and last layers stay in float32: an output with three digits could not tell apart the
    values of two nearby actions.
    """
    for network in model.modules():
        if isinstance(network, MLP):
            network._bfloat16 = True


class Scaler(nn.Module):
    """Standardizes [..., d] vectors, to float32. For a log's columns, see `Encoder`."""

    center: Tensor
    scale: Tensor

    def __init__(self, center: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("center", center)
        self.register_buffer("scale", scale)

    @classmethod
    def fit(cls, x: Tensor) -> "Scaler":
        """For [n, d] vectors like `x`; or, for [n] integers, to leave one-hot vectors alone."""
        if x.is_floating_point():
            std, mean = torch.std_mean(x.double(), 0, correction=0)
            return cls(mean, torch.where(std > 1e-12 * mean.abs(), std, 1))
        size = int(x.max()) + 1
        check_table("A network over numbered states", size * 4096)
        zeros = torch.zeros(size, dtype=torch.float64, device=x.device)
        return cls(zeros, zeros + 1)

    @property
    def size(self) -> int:
        return len(self.center)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.center) / self.scale).float()


def one_hot(codes: Tensor, size: int) -> Tensor:
    """[..., size] floats. A code outside the range becomes all zeros."""
    place = codes[..., None].long()
    inside = place.clamp(0, size - 1)
    zeros = torch.zeros(*codes.shape, size, device=codes.device)
    return zeros.scatter_(-1, inside, (inside == place).float())


def frozen_copy(network: Network) -> Network:
    """A target network: the same weights, with no gradients."""
    return deepcopy(network).requires_grad_(False)


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, *, dim: int = -1) -> Tensor:
    """`function(rows)` without gradients, a few thousand rows at a time, joined along `dim`."""
    if is_exporting():  # an exported graph takes any number of rows, so it cannot count chunks
        return function(rows)
    with torch.no_grad():
        return torch.cat([function(part) for part in rows.split(4096)], dim)
