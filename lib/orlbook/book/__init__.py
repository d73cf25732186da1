"""What a chapter calls: for results, claims, figures, exercises and stored runs."""

from orlbook.book._chapter_ledger import ChapterLedger as ChapterLedger
from orlbook.book._chapters import (
    LONG_RUNS as LONG_RUNS,
    find_book as find_book,
    list_chapters as list_chapters,
    named_chapters as named_chapters,
    shipped_book as shipped_book,
)
from orlbook.book._cluster import (
    SchedulerLostError as SchedulerLostError,
    run_on_cluster as run_on_cluster,
)
from orlbook.book._exercising import check, solution
from orlbook.book._figures import figure, sliders
from orlbook.book._handout import remove_solutions as remove_solutions
from orlbook.book._kernel import kernel_threads as kernel_threads
from orlbook.book._layout import SUMMARIES as SUMMARIES
from orlbook.book._ledger import Ledger as Ledger
from orlbook.book._local import run_here as run_here
from orlbook.book._long_runs import benchmark_runs, benchmark_scores, long_runs
from orlbook.book._outputs import claims_of as claims_of
from orlbook.book._parameters import declared as declared, resolve as resolve
from orlbook.book._provenance import revision as revision
from orlbook.book._recording import agree, claim, conclude, record
from orlbook.book._runner import Executor as Executor, Job as Job, Outcome as Outcome
from orlbook.book._session import setup
from orlbook.book._sweep_ledger import SweepLedger as SweepLedger
from orlbook.book._sweeps import is_sweep as is_sweep, read_sweep as read_sweep

__all__ = [
    "agree",
    "benchmark_runs",
    "benchmark_scores",
    "check",
    "claim",
    "conclude",
    "figure",
    "long_runs",
    "record",
    "setup",
    "sliders",
    "solution",
]
