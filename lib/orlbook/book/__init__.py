"""What a chapter calls: to record results and claims, and to show sliders and stored runs."""

from orlbook.book._chapters import (
    LONG_RUNS as LONG_RUNS,
    choose_chapters as choose_chapters,
    find_book as find_book,
    list_chapters as list_chapters,
    shipped_book as shipped_book,
)
from orlbook.book._kernel import kernel_threads as kernel_threads
from orlbook.book._ledger import Ledger as Ledger
from orlbook.book._long_runs import long_runs
from orlbook.book._outputs import claims_of as claims_of
from orlbook.book._parameters import declared as declared, resolve as resolve
from orlbook.book._provenance import revision as revision
from orlbook.book._recording import claim, conclude, record, setup
from orlbook.book._results import SUMMARIES as SUMMARIES, store as store
from orlbook.book._runner import (
    Job as Job,
    Outcome as Outcome,
    run_here as run_here,
    run_on_cluster as run_on_cluster,
)
from orlbook.book._sliders import sliders
from orlbook.book._sweeps import is_sweep as is_sweep, read_sweep as read_sweep

__all__ = ["claim", "conclude", "long_runs", "record", "setup", "sliders"]
