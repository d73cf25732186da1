"""Worker processes, which end with their command, together with whatever they started.

This imports little, so that a new worker is set up before a Ctrl-C can reach it.
"""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
WORKER_DIED = "the worker that ran it died, perhaps for want of memory"


def thread_limits() -> dict[str, str]:
    """One thread each, unless the user says otherwise: sums then add up in one order."""
    return {name: os.environ.get(name, "1") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")}


def in_workers(
    tasks: Iterable[T], work: Callable[[T, int], Callable[[], Any]], at_once: int
) -> Generator[tuple[T, Future], None, None]:
    """Each task as it ends, with its result. Closing the iterator kills the workers.

    Args:
        work: From a task and the number of the worker that is free, what that worker is to call.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    # A pool of one for each worker: a larger pool fails all its tasks when one process dies.
    waiting, running = iter(tasks), dict[Future, tuple[T, int, Any]]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as stack:

        def new_pool() -> ProcessPoolExecutor:
            setup = {"initializer": _become_worker, "initargs": (os.getpid(), scratch)}
            pool = ProcessPoolExecutor(1, env=thread_limits(), **setup)
            stack.callback(pool.shutdown, kill_workers=True)
            return pool

        def give_work(worker: int, pool: Any = None) -> None:
            if (task := next(waiting, None)) is not None:
                call = work(task, worker)
                try:
                    future = (pool := pool or new_pool()).submit(call)
                except BrokenExecutor:
                    future = (pool := new_pool()).submit(call)
                running[future] = task, worker, pool

        for worker in range(at_once):
            give_work(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                task, worker, pool = running.pop(future)
                yield task, future
                give_work(worker, pool)


def kill_tree(pid: int) -> None:
    """The process goes last, so that it may be the caller."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _become_worker(command: int, scratch: str) -> None:
    """End with the process `command`, which also acts on Ctrl-C, and removes `scratch`."""

    def follow_the_command() -> None:
        while (parent := psutil.Process().parent()) and parent.pid == command:
            time.sleep(0.5)
        kill_tree(os.getpid())

    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: kill_tree(os.getpid()))
    threading.Thread(target=follow_the_command, daemon=True).start()
