"""Ready-made feature maps. Each takes [n, k] inputs to [n, d] features of the same type."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook.fitting import MLP


def fourier_features(
    n_inputs: int, d: int, rng: np.random.Generator, *, bandwidth: float = 1.0
) -> Callable[[Tensor], Tensor]:
    """Random Fourier features (Rahimi and Recht, 2007): phi(x) = sqrt(2 / d) cos(W x + b).

    As d grows, phi(x)^T phi(y) tends to exp(-|x - y|^2 / (2 bandwidth^2)). Scale the inputs first.

    Args:
        n_inputs: k, the length of an input x.
        d: The number of features.
        rng: Draws W and b, once.
        bandwidth: The distance over which inputs look alike, in the inputs' own units.

    Returns:
        A function from [n, k] floats to [n, d] features of the same dtype and device.

    Raises:
        InputError: `n_inputs`, `d` or `bandwidth` is not positive.
    """
    check_positive(n_inputs=n_inputs, d=d, bandwidth=bandwidth)
    frequencies = torch.as_tensor(rng.normal(0, 1 / bandwidth, (n_inputs, d)))
    phases = torch.as_tensor(rng.uniform(0, 2 * math.pi, d))

    def features(x: Tensor) -> Tensor:
        return (2 / d) ** 0.5 * (x @ frequencies.to(x) + phases.to(x)).cos()

    return features


def network_features(network: MLP, *, member: int = 0) -> Callable[[Tensor], Tensor]:
    """The last hidden layer of a network as it now stands, and a constant 1.

    The network's own output is linear in these features. Further training does not change them.

    Args:
        network: The ReLU networks whose weights are copied.
        member: Which of the `network.members` networks to use, from 0.

    Returns:
        A function from [n, k] inputs of the network to [n, h + 1] features, where h is the width of
        the last hidden layer. The constant comes last.

    Raises:
        InputError: The network has no hidden layer, or no member with that number.
    """
    if not 0 <= member < network.members or len(network.weights) < 2:
        raise InputError(f"network must have a hidden layer, and a member numbered {member}")
    layers = list(zip(network.weights, network.biases, strict=True))[:-1]
    hidden = [[x[member].detach().clone() for x in layer] for layer in layers]

    def features(x: Tensor) -> Tensor:
        for weight, bias in hidden:
            x = (x @ weight.to(x) + bias.to(x)).relu()
        return torch.nn.functional.pad(x, (0, 1), value=1.0)

    return features
