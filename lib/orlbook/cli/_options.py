"""Options that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from orlbook._errors import InputError

if TYPE_CHECKING:
    from orlbook.logs import Log


def add_log_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a CSV, TSV, xlsx, Parquet, JSON Lines, npz, HDF5 or Minari log"
    )
    parser.add_argument(
        "--column",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=THEIRS",
        help="the file's name for one of our columns; repeat a NAME for a vector or a compound key",
    )
    parser.add_argument(
        "--group", metavar="COLUMN", help="episodes that share this value are not independent"
    )
    parser.add_argument("--encoding", default="utf-8-sig", help="of text files (default: UTF-8)")


def read_log_option(args: Namespace) -> "Log":
    from orlbook.logs import read_log

    columns: dict[str, list[str]] = {}
    for pair in args.column:
        name, _, theirs = pair.partition("=")
        if not (name and theirs):
            raise InputError(f"--column takes NAME=THEIRS, as in episode=patient; got {pair!r}")
        columns.setdefault(name, []).append(theirs)
    return read_log(args.log, columns=columns, group=args.group, encoding=args.encoding)
