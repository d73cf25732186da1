"""`orlbook list` and `orlbook run`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orlbook._errors import InputError, check_positive

if TYPE_CHECKING:
    from orlbook.book._runner import Outcome


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("list", help="list the chapters")
    parser.add_argument("--parameters", action="store_true", help="with their parameters")
    parser.set_defaults(handler=_list)

    parser = commands.add_parser("run", help="execute chapters and gather their results")
    parser.add_argument(
        "chapters", nargs="*", metavar="CHAPTER", help="name or number; default all"
    )
    parser.add_argument(
        "--params", default="default", metavar="PRESET|FILE", help="smoke, default, paper or YAML"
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
        "--jobs", type=int, metavar="N", help="chapters at once; default one a core"
    )
    parser.set_defaults(handler=_run)


def _list(args: Namespace) -> int:
    from orlbook.book._chapters import find_book, list_chapters
    from orlbook.book._parameters import declared

    chapters = list_chapters(find_book())
    width = max(len(chapter.name) for chapter in chapters)
    for chapter in chapters:
        print(f"{chapter.name:<{width}}  {chapter.title}")
        if args.parameters:
            for name, (annotation, default) in declared(chapter).items():
                print(f"    {name}: {annotation} = {default!r}")
    return 0


def _run(args: Namespace) -> int:
    import joblib

    from orlbook.book._chapters import choose_chapters, find_book
    from orlbook.book._parameters import resolve
    from orlbook.book._provenance import environment
    from orlbook.book._results import store
    from orlbook.book._runner import run_chapters

    book = find_book()
    chapters = choose_chapters(book, args.chapters)
    if not args.chapters:  # a file named after a chapter is for that chapter
        chapters = [c for c in chapters if Path(args.params).name.startswith(c.name)] or chapters
    parameters = resolve(chapters, args.params, dict(args.overrides))
    for device in {values.get("device", "cpu") for values in parameters} - {"cpu", "auto"}:
        from orlbook.fitting import resolve_device

        resolve_device(device)
    jobs = joblib.cpu_count() if args.jobs is None else args.jobs
    check_positive(jobs=jobs)
    if args.out.resolve() == (book / "notebooks").resolve():
        raise InputError("--out must not be the notebooks folder: that would replace the chapters")
    args.out.mkdir(parents=True, exist_ok=True)

    provenance, status = environment(book), 0
    for outcome in run_chapters(chapters, parameters, jobs=min(jobs, len(chapters))):
        _announce(outcome, store(outcome, args.out, provenance))
        status |= outcome.error is not None
    print(*(args.out / name for name in ("results.csv", "claims.csv", "manifest.json")), sep="\n")
    return status


def _announce(outcome: "Outcome", path: Path) -> None:
    from orlbook.book._outputs import claims_of

    claims = claims_of(outcome.notebook)
    held = [row["held"] for row in claims]
    if outcome.error:
        print(f"{outcome.chapter}: FAILED, see {path}\n  {outcome.error}", file=sys.stderr)
        return
    skipped = f", {held.count(None)} skipped as they need full size" if None in held else ""
    print(
        f"{outcome.chapter}: done in {outcome.seconds:.0f} s; "
        f"claims: {held.count(True)} held, {held.count(False)} false{skipped}",
        file=sys.stderr,
    )
    for row in claims:
        if row["held"] is False:
            print(f"  false with these parameters: {row['claim']}", file=sys.stderr)
    print(path, flush=True)
