"""What the flat arrays of D4RL, OGBench and d3rlpy 1 leave implicit: episodes and propensities."""

from typing import Any

import numpy as np
import pandas as pd

from orlbook.logs.parsing.episodes import links, split_at
from orlbook.logs.parsing.table import Table

LOG_PROBS = "infos/action_log_probs"
OGBENCH_FLAGS = {"masks", "valids"}
_OVERRULE = "If that is wrong, add an array 'episode_terminals' that marks each episode's last row."


def number_episodes(table: Table) -> None:
    """Add the column `episode` from the flags, if the table has any."""
    if "episode_end" in table:
        ends = table.flags(table.columns.pop("episode_end")[0])
    elif "terminated" in table and "truncated" in table:
        ends = _ends(table)
    elif marks := table.columns.get("terminated", table.columns.get("truncated")):
        ends = table.flags(marks[0])
    else:
        return
    split_at(table, ends)


def _ends(table: Table) -> np.ndarray:
    """Either flag ends an episode, unless `terminals` only says that the goal is near."""
    theirs, limit = (table.columns[name][0] for name in ("terminated", "truncated"))
    terminal, timeout = table.flags(theirs), table.flags(limit)
    either, passed = terminal | timeout, (terminal & ~timeout)[:-1]
    if not passed.any() or not timeout[:-1].any() or _restarts(table, passed, ~either[:-1]):
        return either

    # A time limit counts from an episode's start, so the episodes that reach it are the longest.
    lengths = _lengths(either)
    uneven = (lengths[:-1][timeout[:-1][either[:-1]]] < lengths.max()).any()
    spans = _lengths(timeout)
    regular = (spans[:-1] == spans.max()).all() and np.count_nonzero(spans == spans.max()) > 1
    by_timeouts = regular or (uneven and timeout.sum() > 1)
    if by_timeouts and _lingers(terminal, passed, least=1 / 2 if uneven else 3 / 5):
        table.notes.append(
            f"{theirs.name!r} stays true while an episode goes on, as in D4RL's antmaze, so only "
            f"{limit.name!r} ends episodes. {_OVERRULE}"
        )
        return timeout
    if regular and uneven:
        table.notes.append(
            f"{limit.name!r} is true every {spans[0]:,} rows, whatever {theirs.name!r} says. Both "
            f"were taken to end episodes. {_OVERRULE}"
        )
    return either


def _lengths(ends: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(ends[:-1]), prepend=-1, append=len(ends) - 1)


def _lingers(terminal: np.ndarray, passed: np.ndarray, *, least: float) -> bool:
    """Whether the flag stays on `least` of the time, and more than short episodes would explain."""
    again, afresh = terminal[1:][passed], terminal[1:][~terminal[:-1]]
    chance = afresh.mean() if len(afresh) else 1
    return bool(again.sum() > 1 and again.mean() >= least and again.mean() > 2 * chance)


def _restarts(table: Table, passed: np.ndarray, unflagged: np.ndarray) -> bool:
    """Whether next states lead on to the following row, but not from a terminal one."""
    if (leads_on := links(table)) is None:
        return False
    return bool(leads_on[unflagged].sum() > unflagged.sum() / 2 and not leads_on[passed].all())


def ogbench_episodes(table: Table) -> None:
    """`terminals` cuts a trajectory, `masks` ends the task, and `valids` skips a row.

    A row that is not valid only holds the next state of the row before it.
    """
    cut, everywhere = table.flags(table.columns["terminated"][0]), np.ones(len(table.rows), bool)
    goes_on, valid = (
        table.flags(table.columns.pop(name)[0]) if name in table else everywhere
        for name in ("masks", "valids")
    )
    table.columns["terminated"] = [pd.Series(~goes_on, name="masks")]
    split_at(table, cut | ~goes_on | ~np.append(valid[1:], True))
    if not valid.all():
        if "state" in table and "next_state" not in table:
            following = np.minimum(np.arange(len(valid)) + 1, len(valid) - 1)
            parts = (part.iloc[following].reset_index(drop=True) for part in table.columns["state"])
            table.columns["next_state"] = list(parts)
        table.leave_out(~valid)
    table.notes.append(
        "As in OGBench, an episode is terminated where 'masks' is 0, and cut where 'terminals' is "
        f"1. Rows that 'valids' marks as no transition: {np.count_nonzero(~valid):,}."
    )


def add_behavior_prob(table: Table, log_probs: Any) -> None:
    """Add the column `behavior_prob` from the unread array `LOG_PROBS`, or a note on why not."""
    if log_probs.shape not in ((len(table.rows),), (len(table.rows), 1)):
        problem = f"its shape is {list(log_probs.shape)}, not one number for each step"
    elif log_probs.dtype.kind not in "iuf":
        problem = "it does not hold numbers"
    else:
        with np.errstate(over="ignore", under="ignore"):
            probs = np.exp(np.asarray(log_probs).ravel().astype(float))
        action, *others = table.columns["action"]
        whole = action.dtype.kind != "f" or (action == action.round()).all()
        discrete = whole and not others and "action" not in table.vectors
        usable = (probs > 0) & (probs <= 1 + 1e-6 if discrete else np.isfinite(probs))
        if not usable.all():
            problem = f"row {usable.argmin()} gives the probability {probs[usable.argmin()]:g}"
        elif (probs == 1).all():
            problem = "it is 0 in every row, like a placeholder"
        else:
            table.columns["behavior_prob"] = [pd.Series(probs, name=LOG_PROBS)]
            table.notes.append(f"'behavior_prob' is the exponential of {LOG_PROBS!r}.")
            return
    table.notes.append(f"{LOG_PROBS!r} was not used as 'behavior_prob': {problem}.")
