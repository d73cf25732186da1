"""`orlbook train`: learn a policy from a log."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from orlbook._errors import InputError
from orlbook.cli._options import add_log_options, keep_short_forms, read_log_option, show_notes

_OWN_OPTIONS = (
    *("algorithm", "log", "steps", "seed", "n_seeds"),
    *("device", "out", "resume", "progress", "compile"),
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="learn a policy from a log",
        description="Learn a policy from a log. The folder gets policy.npz, for `orlbook evaluate "
        "--policy`; curves.csv; and checkpoint.npz, for --resume.",
    )
    parser.add_argument(
        "algorithm",
        metavar="ALGORITHM",
        help="bc, awac, iql or cql; for discrete actions also tree; for continuous ones sac, "
        "bear, abm, td3bc, and the model-based mbpo, mopo and morel",
    )
    add_log_options(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument(
        "--steps", type=int, default=20_000, metavar="N", help="updates (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: %(default)s)")
    parser.add_argument(
        "--n-seeds",
        type=int,
        default=1,
        metavar="N",
        help="independent learners in one batched model, saved in DIR/member_0, DIR/member_1, ...",
    )
    parser.add_argument("--device", default="cpu", metavar="D", help="cpu (default), cuda or auto")
    keep_short_forms(parser, "device", "--d", "--de")
    keep_short_forms(parser, "column", "--c", "--co", action="extend", nargs="+")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR")
    parser.add_argument(
        "--compile",
        action="store_true",
        help="compile the update, for a long run; needs a C++ compiler",
    )
    parser.add_argument(
        "-p",
        dest="settings",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="a setting, as in -p depth 2, -p gamma 0.95 or -p hidden_sizes '[64, 64]'",
    )
    parser.set_defaults(handler=_train)


def _train(args: argparse.Namespace) -> int:
    from orlbook.api import train_seeds
    from orlbook.learners import learners_called

    learners_called(args.algorithm)
    settings = {name: _value(name, text) for name, text in args.settings}
    log = read_log_option(args)
    show_notes(log)
    policies = train_seeds(
        args.algorithm,
        log,
        steps=args.steps,
        seed=args.seed,
        n_seeds=args.n_seeds,
        device=args.device,
        out=args.out,
        resume=args.resume,
        progress=True,
        compile=args.compile,
        **settings,
    )
    length = f" for {steps:,} steps" if (steps := policies[0].info["steps"]) else ""
    print(f"Trained {args.algorithm}{length} on {log.n_steps:,} rows.")
    several = len(policies) > 1
    for i, policy in enumerate(policies):
        if several:
            print(Path(args.out, f"member_{i}"))
        for name, value in policy.curves.iloc[-1].drop(["step", "member"]).items():
            print(f"  {name:<18} {value:.4g}")
        with suppress(InputError):
            print(f"\n{policy.rules()}\n")
    saved, it = ("policies are", "each") if several else ("policy is", "it")
    print(f"The {saved} in {args.out}. Evaluate {it} on episodes that it was not trained on.")
    return 0


def _value(name: str, text: str) -> Any:
    if name in _OWN_OPTIONS:
        raise InputError(f"{name} is not a setting for -p. See `orlbook train --help`.")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"-p {name}: {text!r} cannot be read as a value") from error
    try:
        # YAML reads 1e-3 as text.
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
