"""Dividing a log's episodes by how they start."""

from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, suggest
from orlbook.logs import Log
from orlbook.logs.labels import positions
from orlbook.logs.space import find_header

_MOST_VALUES, _MOST_GROUPS = 6, 30


def subgroups_of(log: Log, by: Any) -> tuple[str, dict[str, np.ndarray]]:
    """A title, and the episodes of each subgroup. A number with many values is cut in quarters."""
    values, is_label = _values(log, by)
    if not is_label and values.nunique() > _MOST_VALUES:
        quarter = np.ceil(4 * values.rank() / values.count())  # equal values stay together
        ranges = values.groupby(quarter).agg(["min", "max"])
        names = [f"{low:.6g} to {high:.6g}" for low, high in ranges.to_numpy()]
        codes = ranges.index.get_indexer(quarter)
    else:
        codes, distinct = pd.factorize(values, sort=True)
        names = [f"{x:.15g}" if isinstance(x, float) else str(x) for x in distinct]
    if len(names) > _MOST_GROUPS:
        raise InputError(f"by gives {len(names):,} subgroups, and the limit is {_MOST_GROUPS}")
    parts = {name: np.flatnonzero(codes == i) for i, name in enumerate(names)}
    if (codes < 0).any():
        parts["(missing)"] = np.flatnonzero(codes < 0)
    return str(values.name or "subgroup"), parts


def _values(log: Log, by: Any) -> tuple[pd.Series, bool]:
    if isinstance(by, str):
        space = log.state_space
        if space is None or (place := find_header(by, space.names, "by")) is None:
            hint = suggest(by, space.names) if space else "It has none."
            raise InputError(
                f"by names a column of the state, and {log.source} lacks {by!r}. {hint}"
            )
        values = space.to_frame(log.states()[0][log.first]).iloc[:, place]
        return values, space.columns[place].labels is not None or space.discrete
    if log.episode_labels is not None:
        # Reading sorts the episodes, so neither an order nor a table's row numbers would say which.
        named = isinstance(by, pd.Series) and (by.index.name or by.index.dtype.kind not in "iu")
        if (
            not (named and by.index.is_unique)
            or ((places := positions(log.episode_labels, by.index.to_numpy())) < 0).any()
        ):
            raise InputError(
                "by is a column of the state, or a Series indexed by the episodes' names, with "
                'each of them once, such as frame.groupby("episode")["segment"].first()'
            )
        by = by.iloc[places]
    if np.shape(by) != (log.n_episodes,):
        raise InputError(
            f"by is a column of the state, or a value for each of the {log.n_episodes:,} episodes"
        )
    values = pd.Series(by).reset_index(drop=True)
    return values, values.dtype.kind not in "iuf"
