"""How far ahead a value looks."""

import math

from orlbook._utils.errors import InputError, check_gamma
from orlbook.logs import Log, transitions
from orlbook.logs.endings import Transitions

_STEPS_ALWAYS_SOLVED = 2000


def check_horizon(gamma: float, horizon: str) -> None:
    check_gamma(gamma)
    if horizon not in ("episode", "infinite"):
        raise InputError(f"horizon must be 'episode' or 'infinite', got {horizon!r}")
    if horizon == "infinite" and gamma == 1:
        raise InputError("an infinite horizon needs gamma < 1")


def transitions_for(log: Log, *, gamma: float, horizon: str) -> Transitions:
    """`transitions`, for a user's `gamma` and `horizon`."""
    check_horizon(gamma, horizon)
    return transitions(log, "episode" if horizon == "episode" else "infinite", gamma=gamma)


def backups_needed(log: Log, ends: Transitions, *, gamma: float, horizon: str) -> int:
    """How many Bellman backups a solver may spend."""
    fades = 1 if gamma == 0 else 10**9 if gamma == 1 else math.ceil(math.log(1e-13, gamma))
    if horizon == "infinite":
        return min(fades, 100_000)
    if ends.survival is None:
        return min(fades, 200 + 20 * log.max_length, 20_000)
    # A few very long episodes must not set the cost: each backup is a pass over the whole model.
    tenth_longest = int(log.lengths.topk(min(10, log.n_episodes)).values[-1])
    return min(fades, log.max_length, max(tenth_longest, _STEPS_ALWAYS_SOLVED))
