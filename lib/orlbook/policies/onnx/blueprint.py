"""What an exported file needs to know of a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from orlbook.logs import Mask, Space


@dataclass(frozen=True, eq=False, kw_only=True)
class Blueprint:
    """A policy as `act` runs it, without sampling.

    Attributes:
        source: Its name in messages. That may hold a path, so it stays out of the file.
        space: The columns that it reads. None if it reads none.
        masks: Those that it reads.
        decide: From points of `space`, and the [n, m] flags of any masks, to [n] action numbers or
            [n, k] amounts.
        action_labels: What the action numbers stand for.
        action_names: The columns of an action, if they are known.
        is_table: Whether it has a row for each label of `space`, and refuses any other state.
        takes_gaps: Whether a number may be NaN.
    """

    source: str
    space: Space | None
    masks: Sequence[Mask]
    decide: Callable[..., Tensor]
    action_labels: np.ndarray | None
    action_names: Sequence[str] | None
    is_table: bool = False
    takes_gaps: bool = True
