"""The one log type, and its readers."""

from orlbook.logs._log import Log
from orlbook.logs._read import read_log
from orlbook.logs._summary import summarize

__all__ = ["Log", "read_log", "summarize"]
