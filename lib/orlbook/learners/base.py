"""What a `Run` asks of any learner, with gradients or without, and what it hands to one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor, nn

from orlbook._utils.errors import InputError
from orlbook.fitting.networks import MLP
from orlbook.fitting.noise import Noise
from orlbook.learners.divergence import Divergence
from orlbook.learners.networks.actors import Actor, Family
from orlbook.learners.networks.critics import ContinuousCritic, DiscreteCritic
from orlbook.learners.networks.heads import Head
from orlbook.learners.replay import Replay
from orlbook.learners.settings import DirectSettings, describe_settings
from orlbook.learners.trained.units import Units


@dataclass(frozen=True)
class Mode:
    """How gradient steps are computed. `Run` describes the three options."""

    precision: str = "float32"
    cuda_graph: bool = False
    compile: bool = False

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16"):
            raise InputError(f"precision must be 'float32' or 'bfloat16', got {self.precision!r}")
        if self.compile not in (True, False):
            raise InputError(f"compile must be True or False, got {self.compile!r}")
        if self.compile and self.cuda_graph:
            raise InputError("choose one of compile and cuda_graph")


@dataclass(frozen=True, eq=False)
class Workshop:
    """Makes networks of the right sizes for one log. A `Run` hands one to its learner.

    Every network has a leading axis of M members, one for each seed.

    Attributes:
        replay: The log's transitions, in network units.
        settings: The learner's, for `hidden_sizes` and `layer_norm`.
        members: M.
        rng: For first weights.
        noise: For every draw during training, so that a resumed run repeats it.
    """

    replay: Replay
    settings: Any
    members: int
    rng: np.random.Generator
    noise: Noise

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
        sizes = (self.n_inputs + extra_inputs, *self.settings.hidden_sizes, n_outputs)
        members, normed = copies * self.members, values and self.settings.layer_norm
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


class Training(Protocol):
    """A learner's work in progress.

    Attributes:
        divergences: For each seed whose critic has left its range, the first time that it did.
    """

    divergences: dict[int, Divergence]

    @property
    def step(self) -> int:
        """The number of updates so far."""

    def until_each_report(self, steps: int, every: int, *, progress: bool) -> Iterator[None]:
        """Work on, and pause wherever a report is due."""

    def columns(self) -> dict[str, list[float]]:
        """A report on the work since the last one, with a number for each seed in each column."""

    def state_dict(self) -> dict[str, Tensor]:
        """What a checkpoint needs beside the learner's own tensors."""

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


class BaseLearner(nn.Module, ABC):
    """What `Learner` and `DirectLearner` share. Subclass one of those.

    Args:
        settings: An instance of `settings_type`.
        workshop: The log's transitions and sizes.

    Attributes:
        name: In tables, figures and saved policies. By default, the class's in lower case.
        actions: Which of `discrete` and `continuous` it takes.
        settings_type: The dataclass of its settings.
        bootstraps: False if it never looks at the next state, so that every row can be used.
    """

    name: ClassVar[str]
    actions: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    settings_type: ClassVar[type[DirectSettings]]
    bootstraps: ClassVar[bool]
    takes_steps: ClassVar[bool]
    needs_model: ClassVar[bool] = False
    needs_history: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(self, settings: Any, workshop: Workshop) -> None:
        super().__init__()
        self.settings, self.replay, self.noise = settings, workshop.replay, workshop.noise

    @abstractmethod
    def start_training(self, mode: Mode) -> Training:
        """Called once by a `Run`, when the learner is on its device."""

    @abstractmethod
    def heads(self, member: int) -> list[Head]:
        """The parts of that seed's policy as they now stand."""

    def statistics(self) -> dict[str, Tensor]:
        """What else to record.

        Returns:
            Further columns for the curves, each [M].
        """
        return {}

    def units_of(self, member: int) -> Units:
        """How states and actions are put to that seed's heads."""
        return self.replay.units

    def described_settings(self) -> dict[str, Any]:
        """What a policy records of how it was trained, and a resumed run must agree with."""
        return describe_settings(self.settings)
