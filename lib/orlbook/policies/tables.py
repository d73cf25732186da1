"""Policies written down as tables with the columns state, action and prob."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_table
from orlbook.logs.io.tabular_files import from_frame, read_table, reading
from orlbook.logs.parsing.keys import keys
from orlbook.logs.parsing.schema import Schema
from orlbook.policies.policy import TabularPolicy

_SCHEMA = Schema(("state", "action", "prob"), ("state", "action", "prob"))
# Probabilities typed to three decimals, as 0.333 three times, are rescaled to sum to 1.
_ROUNDING = 2e-3


def read_policy(
    source: pd.DataFrame | str | PathLike[str],
    *,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
) -> TabularPolicy:
    """A policy from a table with the columns `state`, `action` and `prob`.

    Args:
        source: A DataFrame, or any file of rows that `read_log` opens. A pair that it leaves out
            has probability zero.
        encoding: Of a text file.
        decimal: `.` or `,`. By default it is a point, unless a cell such as 0,5 shows otherwise.

    Returns:
        The policy over the table's own states and actions.

    Raises:
        InputError: With the row at fault, if a pair is listed twice or a state's probabilities do
            not sum to 1.
    """
    schema = replace(_SCHEMA, decimal=decimal)
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, schema, "the policy table")
    else:
        table = read_table(Path(source), schema, encoding=encoding)
    if several := [name for name, parts in table.columns.items() if len(parts) > 1]:
        raise InputError(
            f"{table.source}: a policy table has one {several[0]!r} column, not several."
        )
    state, action, prob = (table.columns[name][0] for name in _SCHEMA.names)
    (row, states), (column, actions) = keys(table, state), keys(table, action)
    check_table(table.source, len(states) * len(actions))
    values = table.numbers(prob)
    table.reject(prob, (values < 0) | (values > 1 + 1e-6), "the probability {} is not in [0, 1].")
    repeated = pd.Series(row * len(actions) + column).duplicated()
    table.reject(action, repeated, "the action {} is listed twice for its state.")
    probs = np.zeros((len(states), len(actions)))
    probs[row, column] = values
    totals = probs.sum(1, keepdims=True)
    if (wrong := np.abs(totals[row, 0] - 1) > _ROUNDING).any():
        first = int(wrong.argmax())
        table.fail(
            prob,
            first,
            f"the probabilities of state {states[row[first]]} sum to "
            f"{totals[row[first], 0]:.6g}, not 1.",
        )
    policy = TabularPolicy(probs / totals, state_labels=states, action_labels=actions)
    policy.source = table.source
    return policy


def read_array(path: Path) -> np.ndarray:
    """The [S, A] probabilities in an `.npy` file."""
    with reading(path):
        return np.load(path, allow_pickle=False)
