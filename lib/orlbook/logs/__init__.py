"""The one log type, and its readers."""

from orlbook.logs.endings import transitions
from orlbook.logs.io.read import read_log
from orlbook.logs.log import Log
from orlbook.logs.space import Column, Space
from orlbook.logs.summary import summarize

__all__ = ["Column", "Log", "Space", "read_log", "summarize", "transitions"]
