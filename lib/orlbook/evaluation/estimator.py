"""What an estimator is, and what it is given."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np
import torch

from orlbook._utils.errors import InputError, suggest
from orlbook.logs import Log
from orlbook.ope import Estimate, Values, Weights
from orlbook.policies import Policy

_CHOICES = {
    "estimand": ("episode", "infinite", "either", "restart"),
    "needs": ("policy", "weights", "critic"),
    "rests_on": ("weights", "model", "ensemble"),
}


class Evidence(Protocol):
    """What `evaluate` hands to an estimator's function. Each part is fitted when first asked for.

    Attributes:
        log: Numbered like `target`, as `policies.align` leaves it.
        target: The policy, within the log's masks. None if only `target_prob` is known.
        gamma: The discount.
        horizon: `episode` or `infinite`.
    """

    log: Log
    target: Policy | None
    gamma: float
    horizon: str

    @property
    def weights(self) -> Weights | None:
        """Importance weights, from estimated probabilities if none were logged."""

    @property
    def values(self) -> Values | None:
        """A cross-fitted critic's values on each row."""

    def rng(self, purpose: str) -> np.random.Generator:
        """Randomness that follows the `seed` of `evaluate`.

        Args:
            purpose: Any name. Each has a stream of its own.

        Returns:
            A fresh generator.
        """


@dataclass(frozen=True)
class Estimator:
    """A way to value a policy. Pass one among the `estimators` of `evaluate`.

    One of your own is never the headline beside a built-in one of its kind, and at best earns
    `caution`.

    Attributes:
        name: Its row in reports and figures.
        function: From the `Evidence` to an `ope.Estimate`, or to [N] terms, one for each episode,
            whose mean is the estimate. None if it does not apply.
        estimand: `episode`, the return as logged; `infinite`, with no time limit; `either`, if it
            follows `horizon`; or `restart`, from the log's own states.
        needs: Among `policy`, `weights` and `critic`. It is not called without them.
        rests_on: Which checks judge it: those of the `weights`, the `model` or the `ensemble`.
        description: A few words for the report.
        bias: The code of a `Reason` that always counts against it, if any.

    Raises:
        InputError: If a choice is unknown.
    """

    name: str
    function: Callable[[Any], Any]
    _: KW_ONLY
    estimand: str = "episode"
    needs: Collection[str] = ("weights",)
    rests_on: str = "weights"
    description: str = ""
    bias: str | None = "own_estimator"

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.function)):
            raise InputError("an Estimator takes a name, and then a function of the evidence")
        for option, known in _CHOICES.items():
            given = getattr(self, option)
            for value in [given] if isinstance(given, str) else given:
                if value not in known:
                    raise InputError(f"{option} cannot be {value!r}. {suggest(str(value), known)}")

    def _estimate(self, evidence: Evidence) -> Estimate | None:
        parts = {"policy": "target", "weights": "weights", "critic": "values"}
        if any(getattr(evidence, x) is None for need, x in parts.items() if need in self.needs):
            return None
        if (found := self.function(evidence)) is None:
            return None
        log = evidence.log
        terms = found.per_episode if isinstance(found, Estimate) else found
        if np.shape(terms) != (log.n_episodes,):
            raise InputError(
                f"{self.name} must return an ope.Estimate, or one term for each of the "
                f"{log.n_episodes:,} episodes; got the shape {list(np.shape(terms))}"
            )
        if isinstance(found, Estimate):
            return found
        terms = terms if isinstance(terms, torch.Tensor) else torch.tensor(np.asarray(terms, float))
        return Estimate.of_mean(terms.detach().to(log.reward))
