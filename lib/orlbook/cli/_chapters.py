"""`orlbook list` and `orlbook run`."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orlbook._errors import InputError, check_positive

if TYPE_CHECKING:
    from orlbook.book import Job, Outcome


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("list", help="list the chapters")
    parser.add_argument("--parameters", action="store_true", help="with their parameters")
    parser.set_defaults(handler=_list)

    parser = commands.add_parser("run", help="execute chapters and gather their results")
    parser.add_argument(
        "chapters", nargs="*", metavar="CHAPTER", help="name or number; default all"
    )
    parser.add_argument(
        "--params",
        default="default",
        metavar="PRESET|FILE",
        help="smoke, default, paper, a YAML file of parameters, or a sweep",
    )
    parser.add_argument(
        "-p",
        dest="overrides",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in each chosen chapter that has it",
    )
    parser.add_argument("--out", type=Path, default=Path("out"), metavar="DIR", help="default: out")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="notebooks at once; default one a core"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.set_defaults(handler=_run)


def _list(args: Namespace) -> int:
    from orlbook.book import declared, find_book, list_chapters

    chapters = list_chapters(find_book())
    width = max(len(chapter.name) for chapter in chapters)
    for chapter in chapters:
        print(f"{chapter.name:<{width}}  {chapter.title}")
        if args.parameters:
            for name, (annotation, default) in declared(chapter).items():
                print(f"    {name}: {annotation} = {default!r}")
    return 0


def _run(args: Namespace) -> int:
    from orlbook.book import SUMMARIES, find_book, is_sweep

    book = find_book()
    if args.out.resolve() == (book / "notebooks").resolve():
        raise InputError("--out must not be the notebooks folder: that would replace the chapters")
    status = 0
    for outcome, path in (_sweep if is_sweep(args.params) else _chapters)(args, book):
        _announce(outcome, path)
        status |= outcome.error is not None
    print(*(args.out / name for name in SUMMARIES), sep="\n")
    return status


def _chapters(args: Namespace, book: Path) -> Iterator[tuple["Outcome", Path]]:
    from orlbook.book import Job, choose_chapters, resolve, revision, store

    chapters = choose_chapters(book, args.chapters)
    if not args.chapters:  # a file named after a chapter is for that chapter
        chapters = [c for c in chapters if Path(args.params).name.startswith(c.name)] or chapters
    pairs = zip(chapters, resolve(chapters, args.params, dict(args.overrides)), strict=True)
    jobs, code = [Job(c.name, c.name, c.read(), values) for c, values in pairs], revision(book)
    for outcome in _execute(jobs, args):
        yield outcome, store(outcome, args.out, code)


def _sweep(args: Namespace, book: Path) -> Iterator[tuple["Outcome", Path]]:
    from orlbook.book import Ledger, read_sweep, revision

    sweep = read_sweep(Path(args.params), book, args.chapters, dict(args.overrides))
    code, ledger = revision(book), Ledger(sweep, args.out)
    jobs = ledger.unfinished()
    outcomes = _execute(jobs, args)
    print(f"{len(sweep.jobs)} runs, {len(sweep.jobs) - len(jobs)} already done", file=sys.stderr)
    for outcome in outcomes:
        yield ledger.store(outcome, code)


def _execute(jobs: Sequence["Job"], args: Namespace) -> Iterator["Outcome"]:
    import joblib

    from orlbook.book import kernel_threads, run_here, run_on_cluster

    at_once = max(joblib.cpu_count() // kernel_threads(), 1) if args.jobs is None else args.jobs
    check_positive(jobs=at_once)
    # On a cluster, only the workers know which devices they have.
    devices = set() if args.scheduler else {job.parameters.get("device", "cpu") for job in jobs}
    for device in devices - {"cpu", "auto"}:
        from orlbook.fitting import resolve_device

        resolve_device(device)
    args.out.mkdir(parents=True, exist_ok=True)
    if args.scheduler:
        return run_on_cluster(jobs, scheduler=args.scheduler)
    return run_here(jobs, at_once=at_once)


def _announce(outcome: "Outcome", path: Path) -> None:
    from orlbook.book import claims_of

    claims = claims_of(outcome.notebook)
    held = [row["held"] for row in claims]
    if outcome.error:
        print(f"{outcome.job.name}: FAILED, see {path}\n  {outcome.error}", file=sys.stderr)
        return
    skipped = f", {held.count(None)} skipped as they need full size" if None in held else ""
    print(
        f"{outcome.job.name}: done in {outcome.seconds:.0f} s; "
        f"claims: {held.count(True)} held, {held.count(False)} false{skipped}",
        file=sys.stderr,
    )
    for row in claims:
        if row["held"] is False:
            print(f"  false with these parameters: {row['claim']}", file=sys.stderr)
    print(path, flush=True)
