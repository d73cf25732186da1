"""What a run records about its learner as it goes."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.learners.constraints import Multiplier
from orlbook.learners.divergence import Divergence, DivergenceWarning, advice
from orlbook.learners.learner import Learner

_PROBE_ROWS = 1024
# How far a mean value may stray for being an approximation: half the range's width, and at least
# this many spreads of the reward.
_LEAST_SLACK = 3.0


def mean_losses(parts: Sequence[tuple[int, Mapping[str, Tensor]]]) -> dict[str, Tensor]:
    """From some stretches of training, each with its length and its mean losses."""
    if len(parts) == 1:
        return dict(parts[0][1])
    means = {}
    for name in dict.fromkeys(name for _, losses in parts for name in losses):
        own = [(length, losses[name]) for length, losses in parts if name in losses]
        means[name] = sum(length * x for length, x in own) / sum(length for length, _ in own)
    return means  # type: ignore[return-value]


@torch.no_grad()
def values(learner: Learner) -> dict[str, list[float]]:
    """Each seed's mean Q, at the logged actions and at its own, in the log's units."""
    replay = learner.replay
    scaled = learner._values(replay.spread(_PROBE_ROWS))
    return {name: (replay.offset + replay.scale * q).tolist() for name, q in scaled.items()}


@torch.no_grad()
def columns(
    learner: Learner, losses: Mapping[str, Tensor], q: Mapping[str, list[float]]
) -> dict[str, list[float]]:
    """One report, with a number for each seed in each column."""
    found = {f"{name}_loss": loss.tolist() for name, loss in losses.items()}
    for name, part in learner.named_children():
        if isinstance(part, Multiplier):
            found.pop(f"{name}_loss", None)
            found[f"{name}_weight"] = part.weight.tolist()
            found[f"{name}_violation"] = part.violation.tolist()
    return found | dict(q) | {name: x.tolist() for name, x in learner.statistics().items()}


def divergences(learner: Learner, q: Mapping[str, list[float]], step: int) -> dict[int, Divergence]:
    """The seeds whose values are out of range, by more than the learner's own terms explain."""
    replay, found = learner.replay, {}
    low, high = replay.value_range
    slack = max((high - low) / 2, _LEAST_SLACK * replay.scale)
    slack += learner._shaping() * replay.scale * replay.mean_horizon
    for means in q.values():
        for member, value in enumerate(means):
            if not low - slack <= value <= high + slack:
                found[member] = Divergence(step, value, low, high)
    return found


def warn(found: Divergence, learner: Learner, recipe: Mapping[str, Any], member: int) -> None:
    seed = f" (member {member})" if recipe["n_seeds"] > 1 else ""
    warnings.warn(
        f"{learner.name}{seed} has diverged: {found}. The run goes on, and its policy is marked. "
        + advice(recipe, learner._nearer),
        DivergenceWarning,
        stacklevel=4,
    )


def measured(result: Any, taken: Mapping[str, float]) -> dict[str, float]:
    """A callback's result, as further columns of a row."""
    if result is None:
        return {}
    numbers = isinstance(result, Mapping) and all(
        isinstance(name, str) and (isinstance(x, Real | np.bool_) or getattr(x, "ndim", 1) == 0)
        for name, x in result.items()
    )
    if not numbers:
        raise InputError(f"a callback returns None, or numbers by name, and not {result!r:.80}")
    for name in result.keys() & taken.keys():
        raise InputError(f"a callback gave {name!r}, and the curves already have that column")
    return {name: float(x) for name, x in result.items()}
