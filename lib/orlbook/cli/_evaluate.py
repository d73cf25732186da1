"""`orlbook evaluate`."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from orlbook._errors import InputError
from orlbook.cli._options import add_log_options, read_log_option

_PASSED_ON = (
    *("gamma", "estimators", "horizon", "markov", "stochastic", "reward_range"),
    *("confidence", "clip", "steps", "seed", "device"),
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="estimate what a policy is worth, with a verdict")
    add_log_options(parser)
    option = parser.add_argument
    option(
        "--policy",
        action="append",
        default=[],
        metavar="FILE",
        help="a table of state, action and prob, an .npy array, a trained policy's folder or "
        "always:LABEL; repeat it to rank several. Without it the column target_prob is used",
    )
    option("--gamma", type=float, required=True, metavar="G", help="the discount, from 0 to 1")
    option("--json", action="store_true", help="print JSON")
    option("--report", type=Path, metavar="FILE.html", help="also write a page with plots")
    option("--estimators", nargs="+", metavar="NAME", help="default: is wis pdis pdwis dm dr wdr")
    option("--q", type=Path, metavar="FILE.npy", help="a fixed Q table for dm, dr and wdr")
    option(
        "--horizon",
        choices=("episode", "infinite"),
        default="episode",
        help="value an episode as logged (the default), or go on past time limits",
    )
    option("--markov", action="store_true", help="vouch that the state holds all that matters")
    option("--stochastic", action="store_true", help="value a trained policy's sampled actions")
    option(
        "--reward-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="of one step; adds a high-confidence lower bound",
    )
    option("--confidence", type=float, default=0.95, help="default: 0.95")
    option("--clip", type=float, metavar="CAP", help="cap the importance weights")
    option("--steps", type=int, metavar="N", help="gradient steps for neural estimators")
    option("--seed", type=int, default=0, metavar="N", help="default: 0")
    option("--device", default="cpu", help="auto, cpu or cuda; default: cpu")
    parser.set_defaults(handler=_evaluate)


def _evaluate(args: Namespace) -> int:
    from orlbook.api import evaluate, ranking, reports_on
    from orlbook.policies import read_array

    if args.report and len(args.policy) > 1:
        raise InputError("--report describes one policy: give --policy once")
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--report writes a web page, so its name must end in .html: {args.report}"
        )
    log = read_log_option(args)
    options = {name: getattr(args, name) for name in _PASSED_ON}
    options["q"] = args.q and read_array(args.q)
    policies = {path: _policy(path, args) for path in args.policy or [None]}
    if len(policies) > 1:
        reports = reports_on(log, policies, **options)
        _print_ranking(ranking(log, reports, seed=args.seed), reports, as_json=args.json)
        return 0
    report = evaluate(log, *policies.values(), **options)
    if args.report:  # first, so that a closed pipe cannot lose it
        report.save_html(args.report)
        print(f"Wrote {args.report}", file=sys.stderr)
    print(json.dumps(report.to_dict(), indent=2, allow_nan=False) if args.json else report)
    return 0


def _policy(path: str | None, args: Namespace) -> Any:
    from orlbook.policies import read_policy

    if path is None or not Path(path).is_file() or Path(path).suffix in (".npy", ".npz"):
        return path
    return read_policy(path, encoding=args.encoding)


def _print_ranking(table: Any, reports: Any, *, as_json: bool) -> None:
    if as_json:
        rows = json.loads(table.reset_index().to_json(orient="records", double_precision=15))
        details = {name: report.to_dict() for name, report in reports.items()}
        print(json.dumps({"ranking": rows, "reports": details}, indent=2))
        return
    shown = table.astype({"rank": float}).reset_index()
    print(shown.to_string(index=False, na_rep="n/a", float_format="{:.4g}".format))
    print("\ndifference: from the logged policy. gap: how far the leader is ahead.")
    for name, report in reports.items():
        for warning in report.warnings:
            print(f"{name}: {warning}")
