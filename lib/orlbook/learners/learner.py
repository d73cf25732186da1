"""What the training loop asks of a learner, and what a learner builds its networks from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from orlbook.fitting import MLP, Objective
from orlbook.fitting.noise import Noise
from orlbook.learners.networks.actors import Actor, Family
from orlbook.learners.networks.critics import ContinuousCritic, DiscreteCritic
from orlbook.learners.networks.heads import ActorHead, Head
from orlbook.learners.replay import Batch, Replay
from orlbook.learners.settings import DirectSettings, Settings
from orlbook.learners.trained.units import Units


@dataclass(frozen=True, eq=False)
class Workshop:
    """Makes networks of the right sizes for one log. A `Run` hands one to its learner.

    Every network has a leading axis of M members, one for each seed.

    Attributes:
        replay: The log's transitions, in network units.
        hidden_sizes: The widths of every network's hidden layers.
        members: M.
        rng: For first weights.
        noise: For every draw during training, so that a resumed run repeats it.
        layer_norm: Whether critics have LayerNorm.
    """

    replay: Replay
    hidden_sizes: tuple[int, ...]
    members: int
    rng: np.random.Generator
    noise: Noise
    layer_norm: bool = False

    @property
    def discrete(self) -> bool:
        """Whether actions are."""
        return self.replay.units.actions.discrete

    @property
    def n_inputs(self) -> int:
        """The length of a state in a `Batch`."""
        return self.replay.units.n_inputs

    @property
    def n_actions(self) -> int:
        """The number of discrete actions, or the length of a continuous one."""
        return self.replay.units.n_actions

    def network(
        self, n_outputs: int, *, extra_inputs: int = 0, copies: int = 1, values: bool = False
    ) -> MLP:
        """A plain network.

        Args:
            n_outputs: How many numbers it gives for a state.
            extra_inputs: How many it takes after those of the state.
            copies: For each seed.
            values: Whether it estimates values, and so has LayerNorm if critics do.

        Returns:
            A map from [copies M, B, inputs] to [copies M, B, n_outputs].
        """
        sizes = (self.n_inputs + extra_inputs, *self.hidden_sizes, n_outputs)
        members, normed = copies * self.members, values and self.layer_norm
        return MLP(sizes, self.rng, members=members, last_scale=0.1, layer_norm=normed)

    def actor(self, family: Family = "gaussian") -> Actor:
        """A network that chooses actions, and keeps within the masks.

        Args:
            family: `gaussian`, `squashed` or `point`. Over discrete actions it is categorical.

        Returns:
            A map from [M, B, d] states to a distribution, with `mode` and `log_prob(action)`, and
            `probs` or `sample(noise)`.
        """
        family = "categorical" if self.discrete else family
        network = self.network(self.n_actions * (2 if family == "squashed" else 1))
        return Actor(network, family, masked=bool(self.replay.units.masks))

    def critic(self, *, copies: int = 2) -> Any:
        """Q-networks.

        Args:
            copies: C, for each seed.

        Returns:
            A map from states and actions to [C, M, B] values. Its `expected(state, policy, noise)`
            is [M, B]; over discrete actions `every_action(state)` is [C, M, B, A], and hugely
            negative where a mask forbids.
        """
        if self.discrete:
            network = self.network(self.n_actions, copies=copies, values=True)
            return DiscreteCritic(network, copies, masked=bool(self.replay.units.masks))
        network = self.network(1, extra_inputs=self.n_actions, copies=copies, values=True)
        return ContinuousCritic(network, copies)


class Learner(nn.Module, ABC):
    """Networks and losses. Subclass it, and pass the class to `orlbook.train` or to `Run`.

    The constructor makes the networks, as attributes. Each loss maps a `Batch` to [M] values, one
    for each seed. An attribute `target_NAME` is a target network, and trails NAME.

    Args:
        settings: An instance of `settings_type`.
        workshop: What the networks are made with.

    Attributes:
        name: In tables, figures and saved policies. By default, the class's in lower case.
        actions: Which of `discrete` and `continuous` it takes.
        settings_type: A subclass of `Settings`.
        bootstraps: False if no loss looks at the next state, so that every row can be used.
        looks_ahead: True if a loss needs the `next_action` of a batch.
        actor: From `workshop.actor`. It becomes the trained policy, unless `heads` says otherwise.
    """

    name: ClassVar[str]
    actions: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    settings_type: ClassVar[type[DirectSettings]] = Settings
    bootstraps: ClassVar[bool] = True
    looks_ahead: ClassVar[bool] = False
    needs_model: ClassVar[bool] = False
    needs_history: ClassVar[bool] = False
    _nearer: ClassVar[str] = "keep the policy nearer the log"
    actor: Actor

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(self, settings: Any, workshop: Workshop) -> None:
        super().__init__()
        self.settings, self.replay, self.noise = settings, workshop.replay, workshop.noise

    @abstractmethod
    def objectives(self) -> list[Objective]:
        """What is trained.

        Returns:
            The losses, in the order in which a step descends them.
        """

    def sample(self) -> Batch:
        """What one step trains on.

        Returns:
            By default, uniform draws from the log.
        """
        return self.replay.sample(self.settings.batch_size, self.noise)

    def heads(self, member: int) -> list[Head]:
        """What is deployed.

        Args:
            member: Which seed's, from 0.

        Returns:
            The parts of its policy as they now stand. By default, the actor.
        """
        weights = {name: x[member : member + 1] for name, x in self.actor.state_dict().items()}
        return [ActorHead.of(weights, self.actor.family, layer_norm=self.actor.net.layer_norm)]

    def statistics(self) -> dict[str, Tensor]:
        """What else to record.

        Returns:
            Further columns for the curves, each [M].
        """
        return {}

    def objective(self, name: str, loss: Callable[[Batch], Tensor], *, every: int = 1) -> Objective:
        """One entry of `objectives`.

        Args:
            name: The attribute whose parameters it trains. No others move.
            loss: From a batch to [M] values.
            every: It is descended once in this many steps.

        Returns:
            The objective, at the settings' learning rate.
        """
        parameters = list(self.get_submodule(name).parameters())
        return Objective(name, loss, parameters, self.settings.learning_rate, every)

    def _units(self, member: int) -> Units:
        """How states are put to that seed's heads."""
        return self.replay.units

    def _targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [
            (network, self.get_submodule(name.removeprefix("target_")))
            for name, network in self.named_children()
            if name.startswith("target_")
        ]

    def _shaping(self) -> float:
        """About how much it adds to each reward, or takes off, by design and in its own units."""
        return 0.0

    def _deployed(self, state: Tensor) -> Tensor:
        return self.actor(state).mode

    def _values(self, probe: Batch) -> dict[str, Tensor]:
        """[M] means of the critic, at the logged actions and at the policy's own."""
        critic, actor = getattr(self, "critic", None), getattr(self, "actor", None)
        acts = isinstance(actor, Actor) or type(self)._deployed is not Learner._deployed
        if not (isinstance(critic, DiscreteCritic | ContinuousCritic) and acts):
            return {}
        actions = {"q_logged": probe.action, "q_policy": self._deployed(probe.state)}
        return {
            name: critic(probe.state, a).amin(0).double().mean(-1) for name, a in actions.items()
        }
