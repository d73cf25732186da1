"""Raising an alarm when an episode is unlike those of a log, at a chosen false-alarm rate."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_fraction
from orlbook._utils.segments import ratio
from orlbook.fitting import Encoder, least_squares
from orlbook.fitting.networks import Scaler, in_chunks, one_hot
from orlbook.logs import Log
from orlbook.logs.conform import conform
from orlbook.logs.labels import positions


class Detector:
    """Split conformal testing of whole episodes (Vovk, Gammerman and Shafer, 2005).

    Half of the log's episodes define a score for each step, and an episode's score is the mean over
    its steps. The other n calibrate it: a new episode has the p-value

        p = (1 + number of calibration scores at least as large) / (n + 1).

    If it is exchangeable with them, P(p <= rate) <= rate, whatever the score and however its steps
    depend on each other. That probability averages over logs: for one log, the rate achieved is off
    by about sqrt(rate / n). Where the log has groups, one episode of each is used.

    Later logs are matched with the first by the names of their columns.

    Args:
        log: The episodes that count as usual.
        rng: For the split, and for the random features of `dynamics`.
        watch: `states` scores the distance to logged states. `dynamics` scores the error of a model
            of the next state, which also grows far from the log, where the model is poor.
        false_alarm_rate: The share of usual episodes that may raise an alarm.

    Raises:
        InputError: If the log has too few independent episodes for that rate.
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
        check_fraction(false_alarm_rate=false_alarm_rate)
        order = rng.permutation(log.n_episodes)
        if log.group is not None:
            order = order[np.sort(np.unique(log.group.cpu().numpy()[order], return_index=True)[1])]
        if len(order) < (needed := 2 * math.ceil(1 / false_alarm_rate - 1)):
            raise InputError(
                f"a false-alarm rate of {false_alarm_rate} needs {needed} independent episodes, "
                f"and {log.source} has {len(order)}."
            )
        reference = log.select(order[: len(order) // 2])
        state, space = reference.states()[0], log.state_space
        assert space is not None
        self._watch, self._rate, self._spaces = watch, false_alarm_rate, (space, log.action_space)
        self._encoder = None if space.discrete else Encoder.fit(space, state)
        self._surprise = _SURPRISES[watch](self._as_numbers(reference), rng)
        self._calibration = self.scores(log.select(order[len(order) // 2 :])).sort().values

    def step_scores(self, log: Log) -> Tensor:
        """How strange each row is.

        Args:
            log: New episodes.

        Returns:
            [R] scores. For `dynamics`, a row with no next state scores zero.

        Raises:
            InputError: If it has other states or actions than the detector's log.
        """
        return torch.where(self._counted(log), self._surprise(self._as_numbers(log)), 0)

    def scores(self, log: Log) -> Tensor:
        """How strange each episode is.

        Args:
            log: New episodes.

        Returns:
            [N], the mean score of each.
        """
        counts = log.sum_by_episode(self._counted(log).double())
        return ratio(log.sum_by_episode(self.step_scores(log)), counts)

    def p_values(self, log: Log) -> Tensor:
        """Each episode's rank among the calibration scores.

        Args:
            log: New episodes.

        Returns:
            [N] p-values.
        """
        n = len(self._calibration)
        return (1 + n - torch.searchsorted(self._calibration, self.scores(log))).double() / (n + 1)

    def alarms(self, log: Log) -> Tensor:
        """Which episodes are too strange.

        Args:
            log: New episodes.

        Returns:
            [N] booleans: the p-value is at most the false-alarm rate.
        """
        return self.p_values(log) <= self._rate

    def _counted(self, log: Log) -> Tensor:
        return log.has_next | (self._watch == "states")

    def _as_numbers(self, log: Log) -> Log:
        """In the columns and the codes of the first log, with vector states encoded."""
        try:
            log = conform(log, *self._spaces, reader="the detector")
        except InputError as error:
            problem = f"{log.source} has other states or actions than the detector's log"
            raise InputError(f"{problem}: {error}") from error
        if self._encoder is None:
            return log
        state, next_state = map(self._encoder.to(log.device), log.states())
        return replace(log, state=state, next_state=next_state, state_columns=None)


Surprise = Callable[[Log], Tensor]
_NEIGHBOURS, _MAX_REFERENCE_ROWS = 5, 5000
_FOURIER_FEATURES, _RIDGE = 256, 1e-6


def _state_surprise(reference: Log, rng: np.random.Generator) -> Surprise:
    """Mean standardized distance to the nearest logged states; for labels, -log of the count."""
    if reference.discrete_states:
        seen = _codes(reference, reference, "state")
        return lambda log: -(_count(_codes(log, reference, "state"), seen) + 0.5).log()
    state = reference.states()[0]
    scale = Scaler.fit(state)
    points = scale(state[rng.permutation(len(state))[:_MAX_REFERENCE_ROWS]]).double()

    def distance(rows: Tensor) -> Tensor:
        gaps = torch.cdist(scale(rows).double(), points)
        return gaps.topk(min(_NEIGHBOURS, len(points)), largest=False).values.mean(-1)

    return lambda log: in_chunks(distance, log.states()[0])


def _dynamics_surprise(reference: Log, rng: np.random.Generator) -> Surprise:
    """The error of a model of the next state; for labels, -log of its smoothed frequency.

    The model is ridge regression of s' - s on (s, a) and random Fourier features of them.
    """
    known = reference.has_next
    if not known.any():
        raise InputError(f"{reference.source} has no next states, so it shows no dynamics")
    if reference.discrete_states:
        return _counted_dynamics(reference)
    scale = Scaler.fit(_pairs(reference, reference))
    size = (scale.size, _FOURIER_FEATURES)
    frequencies = torch.as_tensor(rng.normal(size=size) / scale.size**0.5, device=known.device)
    phases = torch.as_tensor(rng.uniform(0, 2 * np.pi, size[1]), device=known.device)

    def regression(log: Log) -> tuple[Tensor, Tensor]:
        x, (state, next_state) = scale(_pairs(log, reference)).double(), log.states()
        features = [torch.ones_like(x[:, :1]), x, (x @ frequencies + phases).cos()]
        return torch.cat(features, 1), (next_state - state).double()

    features, change = (x[known] for x in regression(reference))
    theta = least_squares(features, change, ridge=_RIDGE)
    spread = Scaler.fit(change).scale

    def error(log: Log) -> Tensor:
        features, change = regression(log)
        return ((change - features @ theta) / spread).norm(dim=-1)

    return error


def _counted_dynamics(reference: Log) -> Surprise:
    if not reference.discrete_actions:
        raise InputError("the dynamics of numbered states need numbered actions")
    n_states, n_actions = (len(_seen(reference, name)) + 1 for name in ("state", "action"))

    def keys(log: Log) -> tuple[Tensor, Tensor]:
        pair = _codes(log, reference, "state") * n_actions + _codes(log, reference, "action")
        return pair, pair * n_states + _codes(log, reference, "next_state")

    pairs, moves = (x[reference.has_next] for x in keys(reference))

    def surprise(log: Log) -> Tensor:
        pair, move = keys(log)
        return ((_count(pair, pairs) + 1) / (_count(move, moves) + 1 / n_states)).log()

    return surprise


def _pairs(log: Log, reference: Log) -> Tensor:
    action = log.action
    if log.discrete_actions:
        size = len(_seen(reference, "action")) + 1
        action = one_hot(_codes(log, reference, "action"), size)
    return torch.cat([log.states()[0].double(), action.double()], 1)


def _codes(log: Log, reference: Log, column: str) -> Tensor:
    """Numbered from 1 among the reference's own. Any other is 0."""
    return torch.as_tensor(
        positions(getattr(log, column).cpu().numpy(), _seen(reference, column)) + 1,
        device=log.device,
    )


def _seen(log: Log, column: str) -> np.ndarray:
    return (log.action if column == "action" else torch.cat(log.states())).unique().cpu().numpy()


def _count(keys: Tensor, seen: Tensor) -> Tensor:
    ordered = seen.sort().values
    counts = torch.searchsorted(ordered, keys, right=True) - torch.searchsorted(ordered, keys)
    return counts.double()


_SURPRISES = {"states": _state_surprise, "dynamics": _dynamics_surprise}
