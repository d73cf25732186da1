"""From a user's log, policy and features to a `Sample`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._limits import check_size
from orlbook.linear._sample import Sample
from orlbook.logs import Log
from orlbook.policies import ContinuousPolicy, DiscretePolicy, Policy, align, observations_of

_ACTION_SAMPLES = 8
_CHUNK = 8192


def from_log(
    log: Log, policy: Any, features: Any, rng: np.random.Generator
) -> tuple[Sample, Tensor]:
    """The log's transitions as a `Sample`, and the target's [N, d] features at the first states.

    A row is left out if it neither terminates nor shows its next state. A truncated row keeps its
    next features, so the value in question runs on past any time limit.

    Args:
        policy: Anything that `policies.align` takes. It must cover the next states too.
        features: An [S, A, d] array, indexed by the log's own whole numbers; or a function from
            NumPy batches of states and of actions, as the log has them, to [n, d] features.
        rng: For a random policy over continuous actions, whose mean is taken over eight draws.
    """
    (state, next_state), kept = log.states(), usable_rows(log)
    going = ~log.terminated[kept]
    parts = state[kept], next_state[kept[going]], state[log.first]
    # As a log of decisions in all these states, so that the policy is really asked about each.
    action = torch.cat([log.action[kept], log.action[kept[going]], log.action[log.first]])
    asked, target = align(_decisions(log, torch.cat(parts), action), policy)
    phi = _Features(features, asked)
    now, after, first = asked.states()[0].split([len(part) for part in parts])
    logged = phi(now, asked.action[: len(kept)])
    expected = _expected(phi, target, torch.cat([after, first]), rng)
    ahead = torch.zeros_like(logged).index_put_((going,), expected[: len(after)])
    return Sample(logged, log.reward[kept].double(), ahead), expected[len(after) :]


def usable_rows(log: Log) -> Tensor:
    """The rows of the log behind those of its sample."""
    (rows,) = (log.has_next | log.terminated).nonzero(as_tuple=True)
    if not len(rows):
        raise InputError(f"no row of {log.source} terminates or shows its next state.")
    return rows


def _decisions(log: Log, state: Tensor, action: Tensor) -> Log:
    never = torch.zeros(len(state), dtype=torch.bool, device=log.device)
    columns: dict[str, Any] = {"reward": never.double(), "terminated": never, "truncated": never}
    offsets = log.offsets.new_tensor([0, len(state)])
    bare = Log(offsets=offsets, state=state, next_state=state, action=action, **columns)
    return replace(
        bare, state_labels=log.state_labels, action_labels=log.action_labels, source=log.source
    )


def _expected(phi: "_Features", target: Policy, state: Tensor, rng: np.random.Generator) -> Tensor:
    with torch.no_grad():
        if isinstance(target, DiscretePolicy):
            probs = target.probs(state).double()
            mean = probs.new_zeros(len(state), phi.width)
            for action, column in enumerate(probs.T):
                if len(rows := column.nonzero()[:, 0]):
                    taken = phi(state[rows], torch.full_like(rows, action))
                    mean[rows] += column[rows, None] * taken
            return mean
        count = (
            _ACTION_SAMPLES if isinstance(target, ContinuousPolicy) and target.has_density else 1
        )
        draws = (phi(state, target.sample(state, rng)) for _ in range(count))
        return sum(draws, next(draws)) / count


class _Features:
    """A user's features, on the numbered states and actions of an aligned log."""

    def __init__(self, features: Any, log: Log) -> None:
        self._function = features if callable(features) else _lookup(features)
        self._log, self.width = log, 0
        self.width = self._chunk(log.states()[0][:2], log.action[:2]).shape[1]
        check_size(f"{log.source}, as features,", values=log.n_steps * self.width)

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.cat(list(map(self._chunk, state.split(_CHUNK), action.split(_CHUNK))))

    def _chunk(self, state: Tensor, action: Tensor) -> Tensor:
        log = self._log
        found = self._function(
            observations_of(state, log.state_labels), observations_of(action, log.action_labels)
        )
        x = _floats(found).to(log.device)
        if x.ndim != 2 or len(x) != len(state) or x.shape[1] != (self.width or max(x.shape[1], 1)):
            raise InputError(
                f"features must give one row of the same length for each state and action: it was "
                f"given {len(state)} and returned the shape {list(x.shape)}"
            )
        if not x.isfinite().all():
            raise InputError("features must be finite at every logged pair and the policy's own")
        return x


def _lookup(array: Any) -> Callable[[np.ndarray, np.ndarray], Tensor]:
    table = _floats(array)
    if table.ndim != 3:
        raise InputError(f"features must be [S, A, d] or a function, got {list(table.shape)}")

    def features(*pair: np.ndarray) -> Tensor:
        for name, codes, size in zip(("state", "action"), pair, table.shape, strict=False):
            if codes.dtype.kind not in "iu":
                raise InputError(
                    f"the {name}s are not whole numbers, so features must be a function"
                )
            if len(outside := codes[(codes < 0) | (codes >= size)]):
                raise InputError(
                    f"features is {list(table.shape)}, and lacks the {name} {outside[0]}"
                )
        return table[tuple(torch.as_tensor(codes).long() for codes in pair)]

    return features


def _floats(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().double()
    try:
        return torch.tensor(np.array(values, float))
    except (TypeError, ValueError) as error:
        raise InputError("features must be, or return, an array of numbers") from error
