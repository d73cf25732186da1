"""Ending processes together with whatever they started."""

from contextlib import suppress

import psutil


def kill_tree(pid: int) -> None:
    """The process goes last, so that it may be the caller."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()
