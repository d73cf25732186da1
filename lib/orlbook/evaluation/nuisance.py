"""The fits that depend on a log alone, and so are made once for any number of candidates."""

import numpy as np

from orlbook import ope
from orlbook._utils.errors import InputError
from orlbook.fitting import Classifier, Regressor
from orlbook.logs import Log
from orlbook.ope.behavior import LoggingPolicy
from orlbook.ope.outcomes import Outcomes

# Up to here, linear models and boosted trees are quicker than networks, and steadier.
_SMALL_ROWS, _SMALL_WIDTH, _FEW_ACTIONS = 200_000, 300, 50


def is_small(log: Log) -> bool:
    """Whether it is a table of vector states and discrete actions that scikit-learn suits."""
    space = log.state_space
    if space is None or space.discrete or not log.discrete_actions or log.n_steps > _SMALL_ROWS:
        return False
    width = sum(
        len(x.labels) if x.kind == "label" and x.labels is not None else 1 for x in space.columns
    )
    return width <= _SMALL_WIDTH and len(log.action.unique()) <= _FEW_ACTIONS


class LogFits:
    def __init__(self, log: Log, *, seed: int, behavior_model: Classifier | None = None) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more; got {seed!r}")
        self.log, self.behavior_model, self._seed = log, behavior_model, seed
        self._logging: dict[tuple[bool, bool], LoggingPolicy] = {}
        self._outcomes: dict[tuple[bool, int], Outcomes] = {}
        self._bootstraps: dict[float, ope.Bootstrap] = {}

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that asking for one estimator never changes another."""
        return np.random.default_rng([self._seed, *purpose.encode()])

    @property
    def can_cross_fit(self) -> bool:
        group = self.log.group
        return self.log.n_episodes > 1 and (group is None or bool((group != group[0]).any()))

    def bootstrap(self, confidence: float) -> ope.Bootstrap:
        if confidence not in self._bootstraps:
            rng = self.rng("bootstrap")
            self._bootstraps[confidence] = ope.Bootstrap(self.log, rng, confidence=confidence)
        return self._bootstraps[confidence]

    def logging_policy(self, aligned: Log) -> LoggingPolicy:
        """`aligned` is this log, numbered for some target. A table may have made it discrete."""
        if not self.can_cross_fit:
            raise InputError(
                f"{self.log.source} has one episode, or one group, so the logging policy cannot be "
                "estimated from it."
            )
        if (form := (aligned.discrete_states, aligned.discrete_actions)) not in self._logging:
            rng, model = self.rng("behavior"), self.behavior_model
            self._logging[form] = LoggingPolicy(aligned, rng, model=model, choose=is_small(aligned))
        return self._logging[form]

    def outcomes(self, aligned: Log, model: Regressor | None) -> Outcomes:
        """The model of the reward, for one-step episodes."""
        if (key := (aligned.discrete_states, id(model))) not in self._outcomes:
            self._outcomes[key] = Outcomes(aligned, self.rng("outcomes"), gamma=1, model=model)
        return self._outcomes[key]
