"""Record what a release offers and what it saves, for `tests/release` to hold later ones to.

    git worktree add ../old COMMIT && cd ../old
    PYTHONPATH=lib python ../orlbook/scripts/pin_release.py ../orlbook/tests/release/COMMIT

Only the public interface is used, so the script runs under any release. A folder, once written, is
never written again.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import orlbook
from orlbook import cli

SMALL = {"hidden_sizes": (4,), "batch_size": 8, "progress": False}
MODEL = {"model_hidden_sizes": (4,), "model_steps": 2, "n_rollouts": 2, "rollout_length": 2}
COLUMNS = {
    "named": {"episode": "patient", "state": ["weight", "age"], "action": "drug"},
    "labels": {"episode": "patient", "state": "ward", "action": "drug", "group": "clinic"},
    "numbered": {"episode": "patient", "state": "stage", "action": "arm"},
    "doses": {"episode": "patient", "state": ["weight", "age"], "action": ["dose", "rate"]},
    "stateless": {"action": "drug"},
}
# Each run: its log, its algorithm and its own settings.
RUNS = {
    "named_cql": ("named", "cql", {}),
    "labels_iql": ("labels", "iql", {}),
    "numbered_awac": ("numbered", "awac", {}),
    "stateless_bc": ("stateless", "bc", {}),
    "doses_td3bc": ("doses", "td3bc", {}),
    "doses_bear": ("doses", "bear", {}),
    "doses_abm": ("doses", "abm", {}),
    "doses_mopo": ("doses", "mopo", MODEL),
}
STEPS, RESUMED_STEPS = 3, 6


def surface() -> dict[str, Any]:
    """Public names with their parameters, the command's flags, and the chapters' parameters."""
    root = Path(orlbook.__file__).parent
    fronts = sorted(path.parent.relative_to(root.parent) for path in root.rglob("__init__.py"))
    names = {}
    for front in (x for x in fronts if not x.name.startswith("_")):
        module = importlib.import_module(".".join(front.parts))
        for name in module.__all__:
            names |= _described(f"{module.__name__}.{name}", getattr(module, name))
    commands = re.findall(r"^ {4}(\w+) ", _printed("--help"), re.MULTILINE)
    flags = {
        command: sorted({*re.findall(r"\[?(?<![\w-])(--?[a-z][\w-]*)", _usage(command))})
        for command in commands
    }
    chapters: dict[str, dict[str, str]] = {}
    for line in _printed("list", "--parameters").splitlines():
        if parameter := re.fullmatch(r" {4}(\w+): (.+?) = .*", line):
            chapters[next(reversed(chapters))][parameter[1]] = parameter[2]
        else:
            chapters[line.split()[0]] = {}
    return {"names": names, "flags": flags, "chapters": chapters}


def _described(path: str, thing: Any) -> dict[str, list[str] | None]:
    found = {path: _parameters(thing)}
    if inspect.isclass(thing):
        ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("orlbook")]
        members = {name for kind in ours for name in (*vars(kind), *inspect.get_annotations(kind))}
        for name in sorted(name for name in members if not name.startswith("_")):
            found[f"{path}.{name}"] = _parameters(getattr(thing, name, None))
    return found


def _parameters(thing: Any) -> list[str] | None:
    """As in a signature: `*` starts the keywords, and `=` marks a default, shown if it is plain."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return None
    words = []
    for name, parameter in inspect.signature(thing).parameters.items():
        default = parameter.default
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            words.append("**" if parameter.kind == parameter.VAR_KEYWORD else "*args")
        elif default is parameter.empty:
            words.append(name)
        else:
            plain = default is None or isinstance(default, int | float | str | tuple)
            words.append(f"{name}={default!r}" if plain else f"{name}=")
    return words


def _printed(*arguments: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main(arguments)
    return text.getvalue()


def _usage(command: str) -> str:
    return _printed(command, "--help").split("\n\n")[0]


def visits() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 48
    return pd.DataFrame(
        {
            "patient": np.repeat([f"p{i}" for i in range(n // 4)], 4),
            "clinic": np.repeat(["north", "south", "east"], n // 3),
            "weight": rng.normal(70, 10, n),
            "age": rng.integers(20, 80, n),
            "ward": rng.choice(["icu", "general", "émergence"], n),
            "stage": rng.choice([0, 2, 7], n),
            "drug": rng.choice(["none", "low", "high"], n),
            "arm": rng.choice([1, 3], n),
            "dose": rng.uniform(0, 5, n),
            "rate": rng.uniform(-1, 1, n),
            "reward": rng.normal(size=n),
            "terminated": np.arange(n) % 8 == 3,
            "behavior_prob": np.full(n, 1 / 3),
        }
    )


def states_of(log: orlbook.Log) -> np.ndarray:
    """The first few, as `act` takes them."""
    state = np.zeros(8) if log.state is None else log.state[:8].numpy()
    return state if log.state_labels is None else log.state_labels[state]


def contents(log: orlbook.Log) -> dict[str, Any]:
    fields = {field.name: getattr(log, field.name) for field in dataclasses.fields(log)}
    return {name: x.tolist() for name, x in fields.items() if hasattr(x, "tolist")}


def train(name: str, log: orlbook.Log, steps: int, out: Path | None) -> Any:
    _, algorithm, settings = RUNS[name]
    options = {"steps": steps, "out": out, "resume": out is not None}
    return orlbook.train(algorithm, log, **options, **SMALL, **settings)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    visits().to_csv(folder / "visits.csv", index=False, lineterminator="\n")
    logs = {name: orlbook.read_log(folder / "visits.csv", columns=x) for name, x in COLUMNS.items()}
    facts: dict[str, Any] = {"logs": {}, "runs": {}}
    for name, log in logs.items():
        log.save(folder / f"{name}.npz")
        facts["logs"][name] = contents(log)
    for name, (source, _, _) in RUNS.items():
        log = logs[source]
        policy, later = (
            train(name, log, STEPS, folder / name),
            train(name, log, RESUMED_STEPS, None),
        )
        (folder / name / "curves.csv").unlink()
        states = states_of(log)
        facts["runs"][name] = {
            "info": policy.info,
            "curves": list(policy.curves),
            "actions": policy.act(states).tolist(),
            "sampled": policy.act(states, sample=True, seed=0).tolist(),
            "resumed_actions": later.act(states).tolist(),
        }
    log = logs["numbered"]
    facts["report"] = orlbook.evaluate(log, np.tile([0, 0.4, 0, 0.6], (8, 1)), gamma=0.9).to_dict()
    facts["report"]["source"] = "visits.csv"
    for name, record in ("surface", surface()), ("facts", facts):
        parts = (
            f"{json.dumps(part)}: {{\n"
            + ",\n".join(f"  {json.dumps(key)}: {json.dumps(x)}" for key, x in items.items())
            + "\n}"
            for part, items in record.items()
        )
        (folder / f"{name}.json").write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
