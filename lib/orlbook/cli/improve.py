"""`orlbook improve`."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from orlbook._utils.files import write_text
from orlbook._utils.folders import make_writable
from orlbook.cli.options import (
    add_log_options,
    add_question_options,
    question_options,
    read_log_option,
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "improve",
        help="look for a better policy, and test it on held-out episodes",
        description="The folder gets report.html and result.json and, only if a gain was shown, "
        "policy.npz. Either outcome exits 0.",
    )
    add_log_options(parser)
    add_question_options(parser)
    option = parser.add_argument
    option("--out", type=Path, required=True, metavar="DIR", help="the folder to write to")
    option("--candidates", nargs="+", metavar="NAME", help="constant, or learners; simplest first")
    option("--steps", type=int, default=3000, metavar="N", help="for each network; default: 3000")
    parser.set_defaults(handler=_improve)


def _improve(args: Namespace) -> int:
    from orlbook.learners.trained.folder import SEARCH_FILES, new_run
    from orlbook.workflows.improve import improve

    log, options = read_log_option(args), question_options(args)
    make_writable(args.out)
    result = improve(log, candidates=args.candidates, steps=args.steps, progress=True, **options)
    text = json.dumps(result.to_dict(), indent=2, allow_nan=False)
    summary, page = (args.out / name for name in SEARCH_FILES)
    with new_run(args.out, writes=SEARCH_FILES):
        if result.policy is not None:
            result.policy.save(args.out)
        write_text(summary, text + "\n")
        result.save_html(page)
    print(
        f"Wrote {'the policy and ' * bool(result.policy)}its report to {args.out}", file=sys.stderr
    )
    print(text if args.json else result)
    return 0
