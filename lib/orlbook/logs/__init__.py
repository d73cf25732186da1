"""The one log type, and its readers."""

from orlbook.logs._keys import keys as keys
from orlbook.logs._labels import positions as positions
from orlbook.logs._log import Log
from orlbook.logs._masks import Mask, governed as governed, permitted as permitted
from orlbook.logs._nested import action_names as action_names, in_order as in_order
from orlbook.logs._read import LogLike as LogLike, read_log
from orlbook.logs._schema import Schema as Schema
from orlbook.logs._space import Column, Space
from orlbook.logs._summary import summarize
from orlbook.logs._tabular_files import (
    from_frame as from_frame,
    read_table as read_table,
    reading as reading,
)

__all__ = ["Column", "Log", "Mask", "Space", "read_log", "summarize"]
