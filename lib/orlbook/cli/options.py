"""Options that several commands share."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from orlbook._utils.errors import InputError

if TYPE_CHECKING:
    from orlbook.logs import Log


def add_log_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a CSV, TSV, xlsx, Parquet, JSON, npz, HDF5 or Minari log"
    )
    parser.add_argument(
        "--column",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=THEIRS",
        help="the file's name for one of our columns; repeat a NAME for a vector or a compound "
        "key. behavior_prob=1/3 gives a constant, and t=none says that there is no such column",
    )
    parser.add_argument(
        "--group", metavar="COLUMN", help="episodes that share this value are not independent"
    )
    parser.add_argument("--encoding", default="utf-8-sig", help="of text files (default: UTF-8)")
    parser.add_argument(
        "--kind",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=label|number",
        help="what a doubtful column of the state or the action holds",
    )
    parser.add_argument(
        "--decimal", metavar="MARK", help="'.' or ',' (default: what the table's numbers show)"
    )
    parser.add_argument(
        "--date-format", metavar="LAYOUT", help="of dates that order the steps, as in %%d/%%m/%%y"
    )
    parser.add_argument(
        "--drop-missing",
        action="store_true",
        help="leave out each episode in which a row lacks the reward",
    )


def mapped_columns(args: Namespace) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for pair in args.column:
        name, _, theirs = pair.partition("=")
        if not (name and theirs):
            raise InputError(f"--column takes NAME=THEIRS, as in episode=patient; got {pair!r}")
        columns.setdefault(name, []).append(theirs)
    return columns


def read_log_option(args: Namespace, path: str | None = None) -> "Log":
    from orlbook.logs import read_log

    kinds = {}
    for pair in args.kind:
        name, _, kinds[name] = pair.rpartition("=")
        if not name:
            raise InputError(f"--kind takes NAME=label or NAME=number; got {pair!r}")
    return read_log(
        path or args.log,
        columns=mapped_columns(args),
        group=args.group,
        encoding=args.encoding,
        kinds=kinds,
        decimal=args.decimal,
        date_format=args.date_format,
        drop_missing=args.drop_missing,
    )


def show_notes(log: "Log") -> None:
    """Print what the reader skipped or assumed, to standard error."""
    for note in log.notes:
        print(f"Note: {note}", file=sys.stderr)


def add_question_options(parser: ArgumentParser) -> None:
    """What `evaluate` and `improve` both take."""
    option = parser.add_argument
    option("--baseline", metavar="POLICY", help="compare with this, in place of the logged policy")
    option("--gamma", type=float, metavar="G", help="the discount, unless episodes have one step")
    option("--unconfounded", action="store_true", help="the state holds all that chose the actions")
    option("--markov", action="store_true", help="that, and all that matters for the future")
    option(
        "--sensitivity",
        nargs="*",
        type=float,
        metavar="ODDS",
        help="add bounds under confounding, and the odds ratio at which a gain breaks down",
    )
    option("--persistent", action="store_true", help="let the confounder outlast a step")
    option("--confidence", type=float, default=0.95, help="default: 0.95")
    option("--json", action="store_true", help="print JSON")
    option("--seed", type=int, default=0, metavar="N", help="default: 0")
    option("--device", default="cpu", help="auto, cpu or cuda; default: cpu")


def question_options(args: Namespace) -> dict[str, Any]:
    names = "gamma", "unconfounded", "markov", "persistent", "confidence", "seed", "device"
    return {name: getattr(args, name) for name in names} | {
        "baseline": policy_option(args.baseline, args),
        "sensitivity": False if args.sensitivity is None else args.sensitivity or True,
    }


def policy_option(text: str | None, args: Namespace) -> Any:
    """A table is read here, with the log's options. `evaluate` opens every other form."""
    from orlbook.policies import read_policy

    if text is None or not Path(text).is_file() or Path(text).suffix in (".npy", ".npz"):
        return text
    return read_policy(text, encoding=args.encoding, decimal=args.decimal)


def add_settings_option(parser: ArgumentParser, purpose: str) -> None:
    how: dict[str, Any] = {"nargs": 2, "action": "append", "default": []}
    parser.add_argument("-p", dest="settings", metavar=("NAME", "VALUE"), help=purpose, **how)


def settings_option(args: Namespace) -> dict[str, Any]:
    return {name: _setting(name, text) for name, text in args.settings}


def _setting(name: str, text: str) -> Any:
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"-p {name}: {text!r} cannot be read as a value") from error
    try:
        # YAML reads 1e-3 as text.
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
