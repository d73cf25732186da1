"""The one log type, and its readers."""

from orlbook.logs.endings import Transitions, transitions
from orlbook.logs.io.read import read_log
from orlbook.logs.log import Log
from orlbook.logs.masks import Mask
from orlbook.logs.space import Column, Space
from orlbook.logs.summary import summarize

__all__ = ["Column", "Log", "Mask", "Space", "Transitions", "read_log", "summarize", "transitions"]
