"""How a log's episodes end, as a fitted critic must understand it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orlbook._errors import InputError, check_gamma
from orlbook._segments import ratio
from orlbook.logs import Log

_STEPS_ALWAYS_SOLVED = 2000


@dataclass(frozen=True, eq=False)
class Endings:
    """Ends that follow from the state and action, kept apart from ends that follow from the clock.

    Attributes:
        stops: [R], the row ends its episode for good.
        known: [R], the row tells what follows its state and action: a stop, or a next state.
        survival: [H], the chance that the clock lets an episode go on after step t. None if the
            clock plays no part, and values do not depend on t.
        n_backups: How many Bellman backups a solver may spend.
    """

    stops: Tensor
    known: Tensor
    survival: Tensor | None
    n_backups: int


def find_endings(log: Log, *, gamma: float, horizon: str) -> Endings:
    """Under the `episode` horizon every last row ends the return; under `infinite`, only a stop.

    A log with no end flags is taken to have a time limit at its greatest length, and to terminate
    before that. So is one that flags every end as a termination, if a tenth of them come at the
    greatest length.
    """
    check_horizon(gamma, horizon)
    fades = (
        math.ceil(math.log(1e-13) / math.log(gamma))
        if 0 < gamma < 1
        else 1
        if gamma == 0
        else 10**9
    )
    longest, stopped = log.lengths == log.max_length, log.terminated[log.last]
    shown = log.has_next[log.last]
    if horizon == "episode":
        stopped = stopped | (~log.truncated[log.last] & ~longest)
        shown = shown & log.truncated[log.last]  # an unmarked end may have been a termination
        if stopped.all() and longest.double().mean() >= 0.1:
            stopped, shown = ~longest, torch.zeros_like(shown)
    stops = torch.zeros_like(log.terminated).index_put_((log.last,), stopped)
    known = torch.ones_like(stops).index_put_((log.last,), stopped | shown)
    if (longest & ~stopped & ~shown).any():
        # Counting the stops at the time limit, but not the rows that go on, would bias the odds.
        known[log.last[longest]] = False
    if horizon == "infinite":
        return Endings(stops, known, None, min(fades, 100_000))
    if stopped.all():
        return Endings(stops, known, None, min(fades, 200 + 20 * log.max_length, 20_000))

    def by_last_step(chosen: Tensor) -> Tensor:
        return torch.bincount(log.lengths[chosen] - 1, minlength=log.max_length).to(log.reward)

    at_risk = torch.bincount(log.t) - by_last_step(stopped)
    survival = ratio(at_risk - by_last_step(~stopped), at_risk)
    # A few very long episodes must not set the cost: each backup is a pass over the whole model.
    tenth_longest = int(log.lengths.topk(min(10, log.n_episodes)).values[-1])
    budget = max(tenth_longest, _STEPS_ALWAYS_SOLVED)
    return Endings(stops, known, survival, min(fades, log.max_length, budget))


def check_horizon(gamma: float, horizon: str) -> None:
    check_gamma(gamma)
    if horizon not in ("episode", "infinite"):
        raise InputError(f"horizon must be 'episode' or 'infinite', got {horizon!r}")
    if horizon == "infinite" and gamma == 1:
        raise InputError("an infinite horizon needs gamma < 1")
