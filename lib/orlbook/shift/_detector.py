"""Raising an alarm when an episode is unlike those of a log, at a chosen false-alarm rate."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._segments import ratio
from orlbook.logs import Log
from orlbook.shift._surprise import dynamics_surprise, state_surprise

_SURPRISES = {"states": state_surprise, "dynamics": dynamics_surprise}


class Detector:
    """Split conformal testing of whole episodes (Vovk, Gammerman and Shafer, 2005).

    Half of the log's episodes define a score for each step, and an episode's score is the mean over
    its steps. The other n calibrate it: a new episode has the p-value

        p = (1 + number of calibration scores at least as large) / (n + 1).

    If it is exchangeable with them, P(p <= rate) <= rate, whatever the score and however its steps
    depend on each other. That probability averages over logs: for one log, the rate achieved is off
    by about sqrt(rate / n). Where the log has groups, one episode of each is used.

    Args:
        watch: `states` scores the distance to logged states. `dynamics` scores the error of a model
            of the next state, which also grows far from the log, where the model is poor.
    """

    def __init__(
        self,
        log: Log,
        rng: np.random.Generator,
        *,
        watch: Literal["states", "dynamics"] = "states",
        false_alarm_rate: float = 0.05,
    ) -> None:
        if watch not in _SURPRISES:
            raise InputError(f"watch must be 'states' or 'dynamics', got {watch!r}")
        if not 0 < false_alarm_rate < 1:
            raise InputError(f"false_alarm_rate must lie in (0, 1), got {false_alarm_rate}")
        order = rng.permutation(log.n_episodes)
        if log.group is not None:
            order = order[np.sort(np.unique(log.group.cpu().numpy()[order], return_index=True)[1])]
        if len(order) < (needed := 2 * math.ceil(1 / false_alarm_rate - 1)):
            raise InputError(
                f"a false-alarm rate of {false_alarm_rate} needs {needed} independent episodes, "
                f"and {log.source} has {len(order)}."
            )
        self._watch, self._rate, self._layout = watch, false_alarm_rate, _layout(log)
        self._surprise = _SURPRISES[watch](log.select(order[: len(order) // 2]), rng)
        self._calibration = self.scores(log.select(order[len(order) // 2 :])).sort().values

    def step_scores(self, log: Log) -> Tensor:
        """[R], the score of each row. For `dynamics`, one with no next state scores zero."""
        if _layout(log) != self._layout:
            raise InputError(f"{log.source} has other states or actions than the detector's log")
        return torch.where(self._counted(log), self._surprise(log), 0)

    def scores(self, log: Log) -> Tensor:
        """[N], the mean score of each episode."""
        counts = log.sum_by_episode(self._counted(log).double())
        return ratio(log.sum_by_episode(self.step_scores(log)), counts)

    def p_values(self, log: Log) -> Tensor:
        """[N]."""
        n = len(self._calibration)
        return (1 + n - torch.searchsorted(self._calibration, self.scores(log))).double() / (n + 1)

    def alarms(self, log: Log) -> Tensor:
        """[N] booleans."""
        return self.p_values(log) <= self._rate

    def _counted(self, log: Log) -> Tensor:
        return log.has_next | (self._watch == "states")


def _layout(log: Log) -> tuple[torch.Size, torch.Size]:
    return log.states()[0].shape[1:], log.action.shape[1:]
