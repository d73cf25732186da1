"""`orlbook inspect`."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from orlbook.cli._options import add_log_options, read_log_option


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="summarize a log")
    add_log_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_inspect)


def _inspect(args: Namespace) -> int:
    from orlbook.logs import summarize

    summary = summarize(read_log_option(args))
    print(json.dumps(summary, indent=2) if args.json else _text(summary))
    return 0


def _text(summary: Mapping[str, Any]) -> str:
    def span(name: str) -> str:
        return "from {:g} to {:g}".format(*summary[name]) if summary[name] else "not logged"

    groups = f" in {summary['n_groups']:,} groups" if summary["n_groups"] else ""
    lines = {
        "episodes": f"{summary['n_episodes']:,}{groups}",
        "steps": f"{summary['n_steps']:,}",
        "length": f"mean {summary['mean_length']:g}, {span('length_range')}",
        "return": f"mean {summary['mean_return']:g}, {span('return_range')} (undiscounted)",
        "reward": span("reward_range"),
        "endings": "{n_terminated:,} terminated, {n_truncated:,} truncated, "
        "{n_unmarked:,} unmarked".format(**summary),
        "states": _space(summary["states"]),
        "actions": _space(summary["actions"]),
        "behavior_prob": span("behavior_prob_range"),
        "target_prob": "logged" if summary["has_target_prob"] else "not logged",
    }
    rows = [f"  {name:<14} {text}" for name, text in lines.items()]
    return "\n".join([summary["source"], *rows, *(f"Note: {note}" for note in summary["notes"])])


def _space(space: Mapping[str, Any] | None) -> str:
    if space is None:
        return "not logged"
    if space["kind"] == "discrete":
        return f"{space['size']:,} distinct"
    return "continuous of size {}, from {:g} to {:g}".format(space["size"], *space["range"])
