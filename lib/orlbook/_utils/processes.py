"""Ending processes together with whatever they started.

This imports little, so that a new worker is set up before a Ctrl-C can reach it.
"""

import os
import signal
import tempfile
import threading
import time
from contextlib import suppress

import psutil


def kill_tree(pid: int) -> None:
    """The process goes last, so that it may be the caller."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def become_worker(command: int, scratch: str) -> None:
    """End with the process `command`, which also acts on Ctrl-C, and removes `scratch`."""

    def follow_the_command() -> None:
        while (parent := psutil.Process().parent()) and parent.pid == command:
            time.sleep(0.5)
        kill_tree(os.getpid())

    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: kill_tree(os.getpid()))
    threading.Thread(target=follow_the_command, daemon=True).start()
