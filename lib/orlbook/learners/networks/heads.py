"""The parts that a trained policy is made of, each of which can be saved without any code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

import numpy as np
import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP
from orlbook.learners.networks.actors import Actor, Family


class Head(nn.Module, ABC):
    """One stage of a trained policy, saved as its `kind`, its `config` and its arrays.

    A policy is a list of heads, each of which gets the output of the one before. `act` takes the
    mode of the last. Continuous actions are sampled from the first.

    Args:
        config: Whatever the subclass needs to make parameters and buffers of the right shapes.
            Its constructor takes the same keywords, and they must be fit for JSON.

    Attributes:
        kind: Its name in a saved policy. `load_policy` must be given the class for a new one.
    """

    kind: ClassVar[str]

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def forward(self, inputs: Tensor, previous: Any) -> Any:
        """Choose.

        Args:
            inputs: [n, d] states, as a `Batch` holds them.
            previous: The output of the head before; None for the first.

        Returns:
            [n, A] logits for discrete actions, or [n, k] continuous ones within [-1, 1].
        """

    def rules(self) -> str | None:
        """What `TrainedPolicy.rules` returns, if this is the last head.

        Returns:
            The head's choices in words. By default None, for a head that cannot be read.
        """
        return None

    @classmethod
    def restore(cls, config: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        """Make a head that no longer learns.

        Args:
            config: The keywords of the constructor.
            arrays: Its `state_dict`.

        Returns:
            The head, on the CPU.
        """
        head = cls(**config)
        head.load_state_dict({name: torch.as_tensor(x) for name, x in arrays.items()})
        return head.cpu().requires_grad_(False).eval()


class ActorHead(Head):
    """A ReLU network, and the family of distributions whose parameters it gives."""

    kind = "actor"

    def __init__(self, *, sizes: list[int], family: Family, layer_norm: bool = False) -> None:
        super().__init__(sizes=sizes, family=family, layer_norm=layer_norm)
        if family not in get_args(Family):
            raise ValueError(f"unknown family {family!r}")
        self.actor = Actor(MLP(sizes, np.random.default_rng(0), layer_norm=layer_norm), family)

    def forward(self, inputs: Tensor, previous: Any) -> Any:
        return self.actor(inputs[None])


def weights_of(member: int, parts: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    """One seed's share of each part's `state_dict`. Of several copies, it is the first."""
    return {
        f"{part}.{name}": x[member : member + 1]
        for part, module in parts.items()
        for name, x in module.state_dict().items()
    }
