"""`orlbook init`, `orlbook handout`, `orlbook list` and `orlbook run`."""

import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orlbook._utils.errors import InputError, check_positive
from orlbook._utils.folders import notice
from orlbook.cli.options import add_settings_option

if TYPE_CHECKING:
    from orlbook._utils.run_store import StoredRun
    from orlbook.book.runner.execution import Executor, Job


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser(
        "init", help="copy the chapters, their presets and the manual to a folder"
    )
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--no-solutions", action="store_true", help="leave out the exercises' solutions"
    )
    parser.set_defaults(handler=_init)

    parser = commands.add_parser("handout", help="write notebooks for a class, with no solutions")
    option = parser.add_argument
    option("folder", type=Path, metavar="DIR")
    option("chapters", nargs="*", metavar="CHAPTER", help="name or number; default all")
    option("--install", metavar="URL", help="start each with a line that installs orlbook from it")
    option("--nbgrader", action="store_true", help="make a course, with an assignment for each")
    parser.set_defaults(handler=_handout)

    parser = commands.add_parser("list", help="list the chapters")
    parser.add_argument("--parameters", action="store_true", help="with their parameters")
    parser.set_defaults(handler=_list)

    parser = commands.add_parser("run", help="execute chapters and gather their results")
    option = parser.add_argument
    option("chapters", nargs="*", metavar="CHAPTER", help="name, number or file; default all")
    option(
        "--params",
        default="default",
        metavar="PRESET|FILE",
        help="smoke, default, paper, a YAML file of parameters, or a sweep",
    )
    add_settings_option(parser, "set a parameter in each chosen chapter that has it")
    option("--out", type=Path, default=Path("out"), metavar="DIR", help="default: out")
    option("--jobs", type=int, metavar="N", help="notebooks at once; default one a core")
    option("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    option("--timeout", type=float, metavar="SECONDS", help="fail a notebook that runs for longer")
    option(
        "--reuse-stale",
        action="store_true",
        help="in a sweep, keep finished runs although the library or their data have changed",
    )
    parser.set_defaults(handler=_run)


def _init(args: Namespace) -> int:
    from orlbook.book.handouts import copy_book

    copy_book(args.folder, solutions=not args.no_solutions)
    print(f"The chapters are in {args.folder / 'notebooks'}.")
    print(f"In {args.folder}, try `jupyter lab`, or `orlbook run 1`.")
    return 0


def _handout(args: Namespace) -> int:
    from orlbook.book.chapters import choose_chapters, find_book
    from orlbook.book.handouts import hand_out

    chapters = choose_chapters(find_book(), args.chapters)
    hand_out(chapters, args.folder, install=args.install, nbgrader=args.nbgrader)
    print(*sorted(args.folder.rglob("*.ipynb")), sep="\n")
    return 0


def _list(args: Namespace) -> int:
    from orlbook.book.chapters import find_book, list_chapters
    from orlbook.book.parameters import declared

    chapters = list_chapters(find_book())
    width = max(len(chapter.name) for chapter in chapters)
    for chapter in chapters:
        print(f"{chapter.name:<{width}}  {chapter.title}")
        if args.parameters:
            for name, (annotation, default) in declared(chapter).items():
                print(f"    {name}: {annotation} = {default!r}")
    return 0


def _run(args: Namespace) -> int:
    from orlbook.book.chapters import find_book
    from orlbook.book.runner.execution import SchedulerLostError
    from orlbook.book.runner.store import NotebookStore, mixed

    if args.out.resolve() == ((book := find_book()) / "notebooks").resolve():
        raise InputError("--out must not be the notebooks folder: that would replace the chapters")
    jobs, grid = _jobs(args, book)
    store, status = NotebookStore(args.out, book, jobs, grid), 0
    reusable = [] if grid is None else [job.name for job in jobs]
    # The executor comes first, so that a scheduler that does not answer leaves the folder as it is.
    with (
        _exiting_on_sigterm(),
        _executor(jobs, args) as execute,
        store.open(reusable, reuse_stale=args.reuse_stale) as done,
    ):
        if reusable:
            print(f"{len(jobs)} runs, {len(done)} already done", file=sys.stderr)
        try:
            for run in map(store.save, execute([job for job in jobs if job.name not in done])):
                _announce(run, args.out / run.record["notebook"])
                status |= run.failed
        except SchedulerLostError as error:
            print(f"orlbook: error: {error}", file=sys.stderr)
            status = 1
    if names := mixed([run.record for run in store.runs if not run.failed]):
        notice(f"the runs in {args.out} did not all use the same {', '.join(names)}.")
    print(*(args.out / name for name in store.tables), sep="\n")
    return status


def _jobs(args: Namespace, book: Path) -> tuple[Sequence["Job"], Sequence[str] | None]:
    """And the names in the grid, if they are a sweep."""
    from orlbook.book.chapters import named_chapters
    from orlbook.book.parameters import resolve
    from orlbook.book.runner.execution import Job
    from orlbook.book.runner.sweeps import is_sweep, read_sweep

    if is_sweep(args.params):
        return read_sweep(Path(args.params), book, args.chapters, dict(args.settings))
    if args.reuse_stale:
        raise InputError("--reuse-stale is for sweeps: a chapter is always run again")
    chapters = named_chapters(book, args.chapters)
    if not args.chapters:  # a file named after a chapter is for that chapter
        chapters = [c for c in chapters if Path(args.params).name.startswith(c.name)] or chapters
    pairs = zip(chapters, resolve(chapters, args.params, dict(args.settings)), strict=True)
    return [Job(c.name, c.name, c.read(), values) for c, values in pairs], None


def _executor(jobs: Sequence["Job"], args: Namespace) -> AbstractContextManager["Executor"]:
    import joblib

    from orlbook.book.kernel import kernel_threads
    from orlbook.book.runner.execution import run_here, run_on_cluster

    at_once = max(joblib.cpu_count() // kernel_threads(), 1) if args.jobs is None else args.jobs
    check_positive(jobs=at_once)
    if args.timeout is not None:
        check_positive(timeout=args.timeout)
    if args.scheduler:  # only its workers know which devices they have
        return run_on_cluster(scheduler=args.scheduler, timeout=args.timeout)
    for device in {job.parameters.get("device", "cpu") for job in jobs} - {"cpu", "auto"}:
        from orlbook.fitting.devices import resolve_device

        resolve_device(device)
    return run_here(at_once=at_once, timeout=args.timeout)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Python's default ends the process on the spot, with no chance to stop what it started."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _announce(run: "StoredRun", path: Path) -> None:
    if run.failed:
        print(f"{run.name}: FAILED, see {path}\n  {run.record['error']}", file=sys.stderr)
        return
    held = [row["held"] for row in run.record["claims"]]
    skipped = f", {held.count(None)} skipped as they need full size" if None in held else ""
    print(
        f"{run.name}: done in {run.record['seconds']:.0f} s; "
        f"claims: {held.count(True)} held, {held.count(False)} false{skipped}",
        file=sys.stderr,
    )
    for row in run.record["claims"]:
        if row["held"] is False:
            print(f"  false with these parameters: {row['claim']}", file=sys.stderr)
    print(path, flush=True)
