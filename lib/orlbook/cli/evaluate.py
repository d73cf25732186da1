"""`orlbook evaluate`."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from orlbook._utils.errors import InputError
from orlbook._utils.folders import make_writable
from orlbook.cli.options import (
    add_log_options,
    add_question_options,
    policy_option,
    question_options,
    read_log_option,
)

_PASSED_ON = ("estimators", "horizon", "stochastic", "reward_range", "clip", "steps", "by")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="estimate what a policy is worth, with a verdict")
    add_log_options(parser)
    add_question_options(parser)
    option = parser.add_argument
    option(
        "--policy",
        action="append",
        default=[],
        metavar="FILE",
        help="a table of state, action and prob, an .npy array, a trained policy's folder or "
        "always:LABEL; repeat it to rank several. Without it the column target_prob is used",
    )
    option("--report", type=Path, metavar="FILE.html", help="also write a page with plots")
    option("--by", metavar="COLUMN", help="also give results by this column of the log")
    option("--estimators", nargs="+", metavar="NAME", help="default: is wis pdis pdwis dm dr wdr")
    option("--q", type=Path, metavar="FILE.npy", help="a fixed Q table for dm, dr and wdr")
    option(
        "--horizon",
        choices=("episode", "infinite"),
        default="episode",
        help="value an episode as logged (the default), or go on past time limits",
    )
    option("--stochastic", action="store_true", help="value a trained policy's sampled actions")
    option(
        "--reward-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="of one step; adds a high-confidence lower bound",
    )
    option("--clip", type=float, metavar="CAP", help="cap the importance weights")
    option("--steps", type=int, metavar="N", help="gradient steps for neural estimators")
    parser.set_defaults(handler=_evaluate)


def _evaluate(args: Namespace) -> int:
    from orlbook.evaluation.evaluate import evaluate
    from orlbook.evaluation.rank import ranked, save_ranking
    from orlbook.policies.tables import read_array

    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--report writes a web page, so its name must end in .html: {args.report}"
        )
    log = read_log_option(args)
    if args.report:
        make_writable(args.report.parent)
    options = {name: getattr(args, name) for name in _PASSED_ON} | question_options(args)
    options["q"] = args.q and read_array(args.q)
    policies = {path: policy_option(path, args) for path in args.policy or [None]}
    if len(policies) > 1:
        table, reports = ranked(log, policies, **options)
        _write(args.report, partial(save_ranking, table, reports))
        _print_ranking(table, reports, as_json=args.json)
        return 0
    report = evaluate(log, *policies.values(), **options)
    _write(args.report, report.save_html)
    print(json.dumps(report.to_dict(), indent=2, allow_nan=False) if args.json else report)
    return 0


def _write(page: Path | None, save: Callable[[Path], None]) -> None:
    """Before anything is printed, so that a closed pipe cannot lose it."""
    if page:
        save(page)
        print(f"Wrote {page}", file=sys.stderr)


def _print_ranking(table: Any, reports: Any, *, as_json: bool) -> None:
    from orlbook.reporting.text import number, records

    if as_json:
        details = {name: report.to_dict() for name, report in reports.items()}
        print(json.dumps({"ranking": records(table.reset_index()), "reports": details}, indent=2))
        return
    shown = table.astype({"rank": float}).reset_index().drop(columns="diverged")
    if table.diverged.any():
        shown["training"] = ["diverged" if marked else "" for marked in table.diverged]
    for name in "value", "low", "high":
        shown[name] = [
            number(y, reports[x].interval) for x, y in zip(shown.policy, shown[name], strict=True)
        ]
    print(shown.to_string(index=False, na_rep="n/a", float_format="{:.4g}".format))
    other = next(iter(reports.values())).compared_with
    print(f"\ndifference: from {other}. gap: how far the leader is ahead.")
    for name, report in reports.items():
        for warning in report.warnings:
            print(f"{name}: {warning}")
        if bounds := report.sensitivity:
            print(f"{name}: {' '.join([bounds.finding, *bounds.warnings])}")
