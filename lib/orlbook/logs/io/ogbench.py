"""OGBench's flags: `terminals` cuts a trajectory, `masks` ends the task, `valids` skips a row."""

import numpy as np
import pandas as pd

from orlbook.logs.parsing.episodes import split_at
from orlbook.logs.parsing.table import Table

FLAGS = {"masks", "valids"}


def number_episodes(table: Table) -> None:
    """A row that is not valid only holds the next state of the row before it."""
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
