"""Scores of how unlike a reference log each row of another log is. Larger is stranger."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.fitting import Scaler, least_squares
from orlbook.fitting.networks import in_chunks, one_hot
from orlbook.logs import Log
from orlbook.policies.policy import positions

Surprise = Callable[[Log], Tensor]
_NEIGHBOURS, _MAX_REFERENCE_ROWS = 5, 5000
_FOURIER_FEATURES, _RIDGE = 256, 1e-6


def state_surprise(reference: Log, rng: np.random.Generator) -> Surprise:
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


def dynamics_surprise(reference: Log, rng: np.random.Generator) -> Surprise:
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
