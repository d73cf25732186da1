"""What the training loop asks of a learner, and what a learner builds its networks from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from orlbook.fitting import MLP, Objective
from orlbook.learners._actors import Actor, Family
from orlbook.learners._best_draw import BestDraw
from orlbook.learners._critics import ContinuousCritic, DiscreteCritic
from orlbook.learners._noise import Noise
from orlbook.learners._replay import Batch, Replay
from orlbook.learners._settings import Settings


@dataclass(frozen=True, eq=False)
class Workshop:
    """Makes networks of the right sizes for one log, with a member for each seed."""

    replay: Replay
    hidden_sizes: tuple[int, ...]
    members: int
    rng: np.random.Generator
    noise: Noise

    @property
    def discrete(self) -> bool:
        return self.replay.units.action_labels is not None

    @property
    def n_actions(self) -> int:
        return self.replay.units.n_actions

    def network(self, n_outputs: int, *, extra_inputs: int = 0, copies: int = 1) -> MLP:
        sizes = (self.replay.units.n_inputs + extra_inputs, *self.hidden_sizes, n_outputs)
        return MLP(sizes, self.rng, members=copies * self.members, last_scale=0.1)

    def actor(self, family: Family = "gaussian") -> Actor:
        """Over discrete actions every actor is categorical."""
        family = "categorical" if self.discrete else family
        return Actor(self.network(self.n_actions * (2 if family == "squashed" else 1)), family)

    def critic(self, *, copies: int = 2) -> Any:
        if self.discrete:
            return DiscreteCritic(self.network(self.n_actions, copies=copies), copies)
        return ContinuousCritic(self.network(1, extra_inputs=self.n_actions, copies=copies), copies)


class Learner(nn.Module, ABC):
    """Networks and losses. Each loss maps a batch to [M] values, one for each seed.

    Attributes:
        actor: The network that becomes the trained policy.
        target_NAME: Any such attribute is a target network, which the loop moves towards NAME.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    bootstraps: ClassVar[bool] = True
    actor: Actor

    def __init__(self, settings: Any, workshop: Workshop) -> None:
        super().__init__()
        self.settings, self.replay, self.noise = settings, workshop.replay, workshop.noise

    @abstractmethod
    def objectives(self) -> list[Objective]:
        """The losses, in the order in which a step descends them."""

    def sample(self) -> Batch:
        return self.replay.sample(self.settings.batch_size, self.noise)

    def chooser(self) -> BestDraw | None:
        """What picks the deployed action, if that is not the actor's mode."""
        return None

    def statistics(self) -> dict[str, Tensor]:
        """Further columns for the curves, each [M]."""
        return {}

    def objective(self, name: str, loss: Callable[[Batch], Tensor], *, every: int = 1) -> Objective:
        """`loss` trains the network called `name`, and no other."""
        parameters = list(self.get_submodule(name).parameters())
        return Objective(name, loss, parameters, self.settings.learning_rate, every)

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [
            (network, self.get_submodule(name.removeprefix("target_")))
            for name, network in self.named_children()
            if name.startswith("target_")
        ]
