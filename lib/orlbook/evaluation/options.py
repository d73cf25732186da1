"""The options of `evaluate`, which its docstring describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError, check_positive, whole_number
from orlbook._utils.limits import MAX_REWARD
from orlbook.fitting.user_models import Classifier, Regressor, check_model
from orlbook.logs import Log
from orlbook.ope.horizon import check_horizon
from orlbook.ope.robust import check_odds

USUAL_ODDS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    gamma: float | None = None
    baseline: Any = None
    by: Any = None
    estimators: Sequence[Any] | None = None
    q: Any = None
    horizon: str = "episode"
    unconfounded: bool = False
    markov: bool = False
    out_of_sample: bool = False
    stochastic: bool = False
    reward_range: tuple[float, float] | None = None
    sensitivity: bool | Sequence[float] = False
    persistent: bool = False
    confidence: float = 0.95
    clip: float | None = None
    steps: int | None = None
    behavior_model: Classifier | None = None
    value_model: Regressor | None = None
    seed: int = 0
    device: str | torch.device = "cpu"
    progress: bool | None = None

    @property
    def discount(self) -> float:
        return 1.0 if self.gamma is None else self.gamma

    def checked(self, log: Log) -> "Options":
        """With `sensitivity` as False or a list, and with all that `markov` implies."""
        self._check_types()
        if self.gamma is None and (log.max_length > 1 or self.horizon == "infinite"):
            raise InputError(
                f"the episodes of {log.source} go on for more than one step, so give a discount "
                f"with {option('gamma')}. At 1, the value is the plain sum of rewards."
            )
        if (largest := float(log.reward.norm(torch.inf))) > MAX_REWARD:
            raise InputError(
                f"{log.source} has a reward of size {largest:.3g}, and the limit is "
                f"{MAX_REWARD:g}. Rescale the rewards."
            )
        check_horizon(self.discount, self.horizon)
        check_positive(**{x: n for x in ("clip", "steps") if (n := getattr(self, x)) is not None})
        whole_number("seed", self.seed, least=0)
        if self.q is not None and self.value_model is not None:
            raise InputError("q and value_model both say what the critic is: give one")
        if (ends := self.reward_range) is not None and not (
            np.shape(ends) == (2,) and all(isinstance(x, Real) for x in np.asarray(ends))
        ):
            raise InputError(f"reward_range must be (low, high), got {ends!r}")
        if self.sensitivity is False and self.persistent:
            raise InputError(f"{option('persistent', True)} needs {option('sensitivity', True)}")
        odds = self.sensitivity is not False and _checked_odds(self.sensitivity, log)
        return replace(self, sensitivity=odds, unconfounded=self.unconfounded or self.markov)

    def _check_types(self) -> None:
        """The text "False" would vouch for an assumption, since it is true."""
        for name in "unconfounded", "markov", "out_of_sample", "stochastic", "persistent":
            if (value := getattr(self, name)) not in (True, False):
                raise InputError(f"{name} must be True or False, got {value!r}")
        for name in "gamma", "confidence", "clip", "steps":
            if isinstance(value := getattr(self, name), str):
                raise InputError(f"{name} must be a number, got {value!r}")
        for name, method in ("behavior_model", "predict_proba"), ("value_model", "predict"):
            if (model := getattr(self, name)) is not None:
                check_model(name, model, "fit", method)


def _checked_odds(odds: Any, log: Log) -> list[float]:
    """A user's odds, if the log can be analyzed at all."""
    try:
        factors = np.atleast_1d(np.asarray(USUAL_ODDS if odds is True else odds, float))
    except (TypeError, ValueError):
        factors = np.zeros(0)
    if factors.ndim > 1 or not len(factors):
        raise InputError(f"odds must be a number, or a list such as [1, 1.5, 2]; got {odds!r:.60}")
    for factor in factors:
        check_odds(factor)
    if not log.discrete_actions:
        raise InputError(
            f"sensitivity is about the odds of an action, and those of {log.source} are "
            "continuous. Group the amounts into a few levels, and read them as labels."
        )
    if log.state is None:
        raise InputError(
            f"sensitivity asks what the behavior policy saw beyond the state, and {log.source} "
            f"has no states. Name their columns: {option('columns', {'state': 'NAME'})}."
        )
    return [float(x) for x in factors]


def refuse_options(function: str, given: Mapping[str, Any], *names: str) -> None:
    """For a function that passes on the other options of `evaluate`."""
    if unwanted := [name for name in names if name in given]:
        raise InputError(f"{function} does not take {option(unwanted[0])}")
