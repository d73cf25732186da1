"""`orlbook train`: learn a policy from a log."""

import argparse
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any

from orlbook._utils.errors import InputError
from orlbook.cli.options import (
    add_log_options,
    add_settings_option,
    read_log_option,
    settings_option,
    show_notes,
)

_PASSED_ON = (
    *("steps", "seed", "n_seeds", "device", "out", "resume", "compile"),
    *("report_every", "simulator", "tensorboard"),
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="learn a policy from a log",
        description="Learn a policy from a log. The folder gets policy.npz, for `orlbook evaluate "
        "--policy`; curves.csv; and checkpoint.npz, for --resume.",
    )
    option = parser.add_argument
    option("algorithm", metavar="ALGORITHM", help="such as bc, iql, cql, rebrac, mopo or tree")
    add_log_options(parser)
    option("--out", required=True, metavar="DIR", help="the folder to write to")
    option("--steps", type=int, default=20_000, metavar="N", help="updates (default: %(default)s)")
    option("--seed", type=int, default=0, metavar="N", help="(default: %(default)s)")
    option(
        "--n-seeds",
        type=int,
        default=1,
        metavar="N",
        help="independent learners in one batched model, saved in DIR/member_0, DIR/member_1, ...",
    )
    option("--device", default="cpu", metavar="D", help="cpu (default), cuda or auto")
    option("--resume", action="store_true", help="go on from the checkpoint in DIR")
    option("--compile", action="store_true", help="for a long run; needs a C++ compiler")
    option = parser.add_argument_group("watching the run").add_argument
    option("--simulator", metavar="ID", help="also run the policy in this Gymnasium environment")
    option(
        "--held-out", metavar="LOG", help="also evaluate it on this log, read with LOG's options"
    )
    option("--tensorboard", metavar="DIR", help="also write the curves there, for TensorBoard")
    option(
        "--report-every",
        type=int,
        metavar="N",
        help="steps between reports (default: 500, or a tenth of the run if it is evaluated)",
    )
    add_settings_option(
        parser, "a setting, as in -p depth 2, -p gamma 0.95 or -p hidden_sizes '[64, 64]'"
    )
    parser.set_defaults(handler=_train)


def _train(args: argparse.Namespace) -> int:
    from orlbook.learners.algorithms.table import learners_called
    from orlbook.workflows.training import train, train_seeds

    learners_called(args.algorithm)
    settings = settings_option(args)
    for name in settings.keys() & {*signature(train).parameters, "n_seeds"}:
        raise InputError(f"{name} is not a setting for -p. See `orlbook train --help`.")
    log = read_log_option(args)
    show_notes(log)
    options = {name: getattr(args, name) for name in _PASSED_ON}
    options["held_out"] = args.held_out and read_log_option(args, args.held_out)
    policies = train_seeds(args.algorithm, log, progress=True, **options, **settings)
    length = f" for {steps:,} steps" if (steps := policies[0].info["steps"]) else ""
    print(f"Trained {args.algorithm}{length} on {log.n_steps:,} rows.")
    several = len(policies) > 1
    for i, policy in enumerate(policies):
        if several:
            print(Path(args.out, f"member_{i}"))
        for name, value in policy.curves.iloc[-1].drop(["step", "member"]).dropna().items():
            print(f"  {name:<18} {value:.4g}")
        if policy.diverged:
            print(f"  DIVERGED: {policy.diverged}.")
        with suppress(InputError):
            print(f"\n{policy.rules()}\n")
    saved, it = ("policies are", "each") if several else ("policy is", "it")
    print(f"The {saved} in {args.out}. Evaluate {it} on episodes that it was not trained on.")
    return 0
