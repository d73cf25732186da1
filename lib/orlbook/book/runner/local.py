"""Running notebooks side by side on this machine, in workers that end with the command."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from orlbook._utils.processes import become_worker
from orlbook.book.runner.execution import Executor, Job, Outcome, execute, lost


@contextmanager
def run_here(*, at_once: int, timeout: float | None) -> Iterator[Executor]:
    """Leaving the block kills every worker and kernel."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as stack:

        def outcomes(jobs: Sequence[Job]) -> Iterator[Outcome]:
            waiting, running = iter(jobs), dict[Future[Outcome], tuple[Job, _Worker]]()

            def give_work(worker: _Worker) -> None:
                if job := next(waiting, None):
                    running[worker.start(job, timeout)] = job, worker

            for line in range(min(at_once, len(jobs))):
                stack.callback((worker := _Worker(line, scratch)).stop)
                give_work(worker)
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job, worker = running.pop(future)
                    yield _outcome(job, future)
                    give_work(worker)

        yield outcomes


class _Worker:
    """A pool of one. A larger pool fails all its jobs when one of its processes dies."""

    def __init__(self, line: int, scratch: str) -> None:
        self._line, self._scratch = line, scratch
        self._pool = self._new_pool()

    def start(self, job: Job, timeout: float | None) -> Future[Outcome]:
        bar_line = self._line if sys.stderr.isatty() else None
        if bar_line is None:
            print(f"{job.name}: started", file=sys.stderr, flush=True)
        try:
            return self._pool.submit(execute, job, timeout=timeout, bar_line=bar_line)
        except BrokenProcessPool:
            self._pool = self._new_pool()
            return self._pool.submit(execute, job, timeout=timeout, bar_line=bar_line)

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            1, initializer=become_worker, initargs=(os.getpid(), self._scratch)
        )


def _outcome(job: Job, future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except BrokenProcessPool:
        return lost(job, "the worker that ran it died, perhaps for want of memory")
    except Exception as failure:
        return lost(job, f"{type(failure).__name__}: {failure}")
