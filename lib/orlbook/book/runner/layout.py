"""The names of the files in an output folder."""

from orlbook._utils.folders import EARLIER

LOCK = ".run.lock"
RUNS = "runs"
MANIFEST = "manifest.json"
SUMMARIES = ("results.csv", "claims.csv", MANIFEST)


def is_output(name: str) -> bool:
    return name in (RUNS, *SUMMARIES) or name.endswith(".ipynb") or bool(EARLIER.fullmatch(name))


def notebook_file(run: str, *, failed: bool) -> str:
    return f"{run}.failed.ipynb" if failed else f"{run}.ipynb"


def record_file(run: str) -> str:
    """Only a sweep's runs have one. A chapter's notebook is its own record."""
    return f"{RUNS}/{run}.json"


def files_of_sweep_run(run: str) -> list[str]:
    """The record comes last, so that an interrupted move leaves the run to be found again."""
    return [*(f"{RUNS}/{notebook_file(run, failed=x)}" for x in (False, True)), record_file(run)]
