"""Learners that are fitted in one go, with no gradient steps."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from orlbook.fitting import Objective
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.networks.heads import Head
from orlbook.learners.settings import DirectSettings
from orlbook.logs import Log


class DirectLearner(Learner):
    """A learner whose policy is computed by `fit`, and not descended to.

    Training fits it once for each seed and returns, whatever the number of steps. Its curves have
    one row for each seed, at step 0, with its `statistics`. Its checkpoint holds no heads: a
    resumed run fits them again, from the same seed.

    Args:
        settings: An instance of `settings_type`, which is a subclass of `DirectSettings`.
        workshop: The log's sizes.
    """

    settings_type: ClassVar[type[DirectSettings]] = DirectSettings
    bootstraps = False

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

    def objectives(self) -> list[Objective]:
        return []

    def heads(self, member: int) -> list[Head]:
        return self._fitted[member]

    def _fit_once(self, log: Log) -> None:
        for seed in self._seeds[len(self._fitted) :]:
            self._fitted.append(self.fit(log, np.random.default_rng(seed)))
