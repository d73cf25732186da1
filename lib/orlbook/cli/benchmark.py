"""`orlbook benchmark`: every learner on every log, scored in a simulator."""

from argparse import Namespace
from inspect import signature
from pathlib import Path
from typing import Any

from orlbook._utils.errors import InputError
from orlbook.cli.options import add_settings_option, settings_option


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "benchmark",
        help="train learners on logs, and score them in a simulator",
        description="Train each learner on each log, and run its last policy in the simulator. "
        "DIR/results.csv gets a row for each run. The same command goes on where it was stopped.",
    )
    option = parser.add_argument
    option(
        "logs",
        nargs="*",
        metavar="LOG",
        help="a D4RL file, a Minari data set, any other log, or one of ours such as "
        "Hopper-v5/sac-medium (default: our six)",
    )
    option("--out", required=True, type=Path, metavar="DIR", help="the folder to write to")
    option("--algorithms", nargs="+", metavar="NAME", help="default: all that have networks")
    option("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N", help="default: 0 1 2")
    option("--steps", type=int, default=20_000, metavar="N", help="updates (default: %(default)s)")
    option("--episodes", type=int, default=20, metavar="N", help="to score on (default: 20)")
    option("--simulator", metavar="ID", help="default: what the log's metadata or name says")
    option(
        "--reference",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the returns that score 0 and 100 (default: the log's own, or D4RL's)",
    )
    option("--jobs", type=int, default=1, metavar="N", help="runs side by side (default: 1)")
    option("--device", default="cpu", metavar="D", help="cpu (default), cuda or auto")
    option("--eager", action="store_true", help="do not compile, which needs a C++ compiler")
    option("--reuse-stale", action="store_true", help="keep runs that an older library made")
    add_settings_option(
        parser, "a setting, for each learner that has it, as in -p hidden_sizes '[64, 64]'"
    )
    parser.set_defaults(handler=_benchmark)


def _benchmark(args: Namespace) -> int:
    from orlbook.workflows.benchmark_results import legend, summary
    from orlbook.workflows.benchmarking import benchmark

    own, settings = signature(benchmark).parameters.keys() - {"settings"}, settings_option(args)
    for name in settings.keys() & own:
        raise InputError(f"{name} is not a setting for -p. See `orlbook benchmark --help`.")
    options = {name: x for name, x in vars(args).items() if name in own}
    runs = benchmark(**options, compile=not args.eager, **settings)
    print(summary(runs).to_string(), legend(runs), sep="\n\n")
    return int((runs.status == "failed").any())
