"""Running notebooks side by side: on this machine, or on a Dask cluster."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from orlbook._utils.errors import InputError
from orlbook._utils.processes import WORKER_DIED, in_workers
from orlbook.book.runner.execution import Job, Outcome, execute

# Gives outcomes in the order they finish. One job's failure does not stop the others.
Executor = Callable[[Sequence[Job]], Iterator[Outcome]]


class SchedulerLostError(Exception):
    """The cluster went away before its jobs had ended."""


@contextmanager
def run_here(*, at_once: int, timeout: float | None) -> Iterator[Executor]:
    """Leaving the block kills every worker and kernel."""

    def work(job: Job, worker: int) -> Callable[[], Outcome]:
        if not (bars := sys.stderr.isatty()):
            print(f"{job.name}: started", file=sys.stderr, flush=True)
        return partial(execute, job, timeout=timeout, bar_line=worker if bars else None)

    def outcomes(jobs: Sequence[Job]) -> Iterator[Outcome]:
        for job, future in stack.enter_context(closing(in_workers(jobs, work, at_once))):
            failure = future.exception()
            yield _lost(job, failure, BrokenExecutor) if failure else future.result()

    with ExitStack() as stack:
        yield outcomes


@contextmanager
def run_on_cluster(*, scheduler: str, timeout: float | None) -> Iterator[Executor]:
    """Each worker thread runs one kernel, and a lost worker's job is run again."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install distributed") from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error

    def outcomes(jobs: Sequence[Job]) -> Iterator[Outcome]:
        left = {f"{job.name}-{client.id}": job for job in jobs}
        try:
            if jobs and not client.nthreads():
                print(f"Waiting for a worker to join {scheduler}", file=sys.stderr)
            futures = [client.submit(_Call(job, timeout), key=key) for key, job in left.items()]
            for future in as_completed(futures):
                failure = future.exception() if future.status == "error" else None
                yield _lost(left[future.key], failure, KilledWorker) if failure else future.result()
                future.release()
                del left[future.key]
        except (CancelledError, OSError, RuntimeError) as error:
            raise SchedulerLostError(
                f"the scheduler at {scheduler} was lost, with {len(left)} of {len(jobs)} runs "
                "unfinished. Those that finished are kept."
            ) from error

    logging.getLogger("distributed.client").addFilter(_is_news)
    with client:
        yield outcomes


def _lost(job: Job, failure: BaseException, death: type[Exception]) -> Outcome:
    """The outcome of a job whose worker gave none."""
    error = WORKER_DIED if isinstance(failure, death) else f"{type(failure).__name__}: {failure}"
    return Outcome(job, job.notebook, 0, {}, error)


def _is_news(record: logging.LogRecord) -> bool:
    """A client that is closed while it seeks a lost scheduler logs that as an error of its own."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


@dataclass(frozen=True)
class _Call:
    """Dask would take a bare notebook for a collection of tasks, so it goes inside the function."""

    job: Job
    timeout: float | None

    def __call__(self) -> Outcome:
        from distributed import get_worker
        from distributed.core import Status

        worker = get_worker()
        task = worker.state.tasks[worker.get_current_task()]

        def abandoned() -> bool:
            """Dask cannot stop a thread: it only marks the task of a client that has gone."""
            return task.state == "cancelled" or worker.status in (Status.closing, Status.closed)

        print(f"{self.job.name}: started", file=sys.stderr, flush=True)
        return execute(self.job, timeout=self.timeout, abandoned=abandoned)
