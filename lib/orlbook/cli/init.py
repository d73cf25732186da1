"""`orlbook init`."""

import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from orlbook._utils.errors import InputError


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("init", help="copy the chapters and parameter files to a folder")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--no-solutions", action="store_true", help="leave out the exercises' solutions"
    )
    parser.set_defaults(handler=_init)


def _init(args: Namespace) -> int:
    from orlbook.book.chapters import LONG_RUNS, list_chapters, shipped_book
    from orlbook.book.runner.building import remove_solutions

    parts = "notebooks", "params", LONG_RUNS
    for part in parts:
        if (args.folder / part).exists():
            raise InputError(f"{args.folder / part} already exists. Choose a new folder.")
    litter = shutil.ignore_patterns(".*", "__pycache__")
    for part in parts:
        shutil.copytree(shipped_book() / part, args.folder / part, ignore=litter)
    for chapter in list_chapters(args.folder) if args.no_solutions else ():
        remove_solutions(chapter)
    print(
        f"The chapters are in {args.folder / 'notebooks'}. In {args.folder}, try `orlbook run 1`."
    )
    return 0
