"""Learners that are fitted in one go, with no gradient steps."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.learners.base import BaseLearner, Mode, Training, Workshop
from orlbook.learners.divergence import Divergence
from orlbook.learners.networks.heads import Head
from orlbook.learners.settings import DirectSettings
from orlbook.logs import Log


class DirectLearner(BaseLearner):
    """A learner whose policy is computed by `fit`, and not descended to.

    Training fits it once for each seed and returns, whatever the number of steps. Its curves have
    one row for each seed, at step 0, with its `statistics`. Its checkpoint holds no heads: a
    resumed run fits them again, from the same seed.

    Args:
        settings: An instance of `settings_type`, which is a subclass of `DirectSettings`.
        workshop: The log's sizes.
    """

    settings_type: ClassVar[type[DirectSettings]] = DirectSettings
    bootstraps, takes_steps = False, False

    def __init__(self, settings: Any, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        self._seeds = workshop.rng.integers(2**63, size=workshop.members)
        self._fitted: list[list[Head]] = []

    @abstractmethod
    def fit(self, log: Log, rng: np.random.Generator) -> list[Head]:
        """Find one seed's policy.

        Args:
            log: In its own units. `self.replay.whole()` is a `Batch` of its rows, with states and
                actions as the heads know them.
            rng: That seed's.

        Returns:
            The parts of the policy.
        """

    def heads(self, member: int) -> list[Head]:
        """What is deployed. The first call fits every seed.

        Args:
            member: Which seed's, from 0.

        Returns:
            What `fit` gave for it.
        """
        for seed in self._seeds[len(self._fitted) :]:
            self._fitted.append(self.fit(self.replay.log, np.random.default_rng(seed)))
        return self._fitted[member]

    def start_training(self, mode: Mode) -> Training:
        """For a `Run` to call.

        Args:
            mode: The default one, since there are no steps to speed up.

        Returns:
            Work that ends at its first report.

        Raises:
            InputError: If another mode is asked for.
        """
        if mode != Mode():
            raise InputError(
                f"compile, precision and cuda_graph are for networks, not for {self.name}"
            )
        return _SingleFit(self)


class _SingleFit:
    step = 0

    def __init__(self, learner: DirectLearner) -> None:
        self._learner, self.divergences = learner, dict[int, Divergence]()

    def until_each_report(self, steps: int, every: int, *, progress: bool) -> Iterator[None]:
        self._learner.heads(0)
        yield

    def columns(self) -> dict[str, list[float]]:
        return {name: x.tolist() for name, x in self._learner.statistics().items()}

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        pass
