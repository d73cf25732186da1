"""Record what a release saves and what its manual shows, for `tests/release` to hold later ones to.

    git worktree add ../old COMMIT && cd ../old
    PYTHONPATH=lib python ../orlbook/scripts/pin_release.py ../orlbook/tests/release/COMMIT

Only the public interface is used, so the script runs under any release from 0.1.0 on. A folder,
once written, is never written again.
"""

import dataclasses
import json
import re
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import orlbook
from orlbook import cli

SMALL = {"hidden_sizes": (4,), "batch_size": 8}
MODEL = SMALL | {"model_hidden_sizes": (4,), "model_steps": 2, "n_rollouts": 2, "rollout_length": 2}
MIXED = {"episode": "patient", "state": ["weight", "ward", "member", "pain", "share", "zip"]}
MASKED = {"action": "drug", "allowed_high": "fit"}
COLUMNS = {
    "named": {"episode": "patient", "state": ["weight", "age"], "action": "drug"},
    "labels": {"episode": "patient", "state": "ward", "action": "drug", "group": "clinic"},
    "numbered": {"episode": "patient", "state": "stage", "action": "arm"},
    "doses": {"episode": "patient", "state": ["weight", "age"], "action": ["dose", "rate"]},
    "stateless": {"action": "drug"},
    "mixed": MIXED | MASKED,
    "mixed_doses": MIXED | {"action": ["dose", "rate"]},
    "pairs": MIXED | MASKED | {"action": ["drug", "route"]},
    "counted": {"episode": "patient", "state": ["ward", "member"]} | MASKED,
    "typed": {"episode": "patient", "state": ["age", "ward", "seen", "fit"]} | MASKED,
}
# Each run: its log, its algorithm and its settings. Together they have every kind of head.
RUNS = {
    "named_cql": ("named", "cql", SMALL),
    "labels_iql": ("labels", "iql", SMALL),
    "numbered_awac": ("numbered", "awac", SMALL),
    "stateless_bc": ("stateless", "bc", SMALL),
    "doses_td3bc": ("doses", "td3bc", SMALL),
    "doses_bear": ("doses", "bear", SMALL),
    "doses_abm": ("doses", "abm", SMALL),
    "doses_mopo": ("doses", "mopo", MODEL),
    "mixed_cql": ("mixed", "cql", SMALL),
    "mixed_bcq": ("mixed", "bcq", SMALL),
    "mixed_dt": ("mixed", "dt", SMALL | {"context": 2}),
    "mixed_tree": ("mixed", "tree", {"min_leaf": 2, "prune": 0}),
    "pairs_iql": ("pairs", "iql", SMALL),
    "typed_one_step": ("typed", "one_step", SMALL),
    "counted_spibb": ("counted", "spibb", {"min_count": 2}),
    "mixed_doses_bear": ("mixed_doses", "bear", SMALL | {"n_deployed_samples": 3}),
    "mixed_doses_bcq": ("mixed_doses", "bcq", SMALL | {"n_deployed_samples": 3}),
    "mixed_doses_fql": ("mixed_doses", "fql", SMALL | {"flow_steps": 2}),
    "mixed_doses_dt": ("mixed_doses", "dt", SMALL | {"context": 2}),
    "mixed_doses_rebrac": ("mixed_doses", "rebrac", SMALL),
}
STEPS, RESUMED_STEPS = 3, 6
COMMANDS = {
    "search": "improve trial.csv --candidates constant tree",
    "benchmark": "benchmark Pendulum-v1/random --algorithms bc --seeds 0 1 --steps 2 --episodes 1 "
    "--eager -p hidden_sizes [4]",
}


def visits() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 48
    frame = pd.DataFrame(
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
            "member": rng.choice(["yes", "no"], n),
            "pain": rng.choice([0.5, 2.5, 7.25, np.nan], n),
            "share": rng.choice(["10%", "25%", "62.5%"], n),
            "zip": rng.choice(["01234", "90210", "N1"], n),
            "route": rng.choice(["oral", "drip"], n),
        }
    )
    return frame.assign(fit=(frame.drug == "high") | (rng.random(n) < 0.5))


def trial() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 600
    age, action = rng.integers(20, 80, n) + 0.5, rng.choice(["mail", "none"], n)
    reward = (np.where(action == "mail", np.sign(age - 50), 0) + rng.normal(size=n) / 4).round(2)
    return pd.DataFrame({"state_0": age, "action": action, "reward": reward, "behavior_prob": 0.5})


def table_for(name: str, folder: Path) -> Path | pd.DataFrame:
    """The log's source: the file, or a DataFrame with types that a CSV file cannot hold."""
    if name != "typed":
        return folder / "visits.csv"
    frame = pd.read_csv(folder / "visits.csv")
    wards = pd.Categorical(frame.ward, ["general", "émergence", "icu"], ordered=True)
    days = pd.Timestamp("2024-01-30") + pd.to_timedelta(frame.stage, unit="D")
    return frame.assign(ward=wards, seen=days)


def states_of(name: str, folder: Path) -> pd.DataFrame | np.ndarray:
    """The first few, as `act` takes them."""
    if "allowed_high" in COLUMNS[name] or name == "mixed_doses":
        table = table_for(name, folder)
        return (pd.read_csv(table) if isinstance(table, Path) else table)[:8]
    log = orlbook.read_log(folder / f"{name}.npz")
    state = np.zeros(8) if log.state is None else log.state[:8].numpy()
    return state if log.state_labels is None else log.state_labels[state]


def actions_of(policy: Any, states: Any, **options: Any) -> list[Any]:
    return policy.start_episode().act(states, **options).tolist()


def contents(log: orlbook.Log) -> dict[str, Any]:
    fields = {field.name: getattr(log, field.name) for field in dataclasses.fields(log)}
    return {name: x.tolist() for name, x in fields.items() if hasattr(x, "tolist")}


def seen_by_a_function(log: orlbook.Log) -> dict[str, Any]:
    """The type and the distinct cells of each column that a user's policy is given."""
    frames = []

    def look(frame: pd.DataFrame) -> list[str]:
        frames.append(frame)
        return ["low"] * len(frame)

    orlbook.evaluate(log, look, gamma=0.9, estimators=["is"])
    return {
        name: [cells.dtype.kind, sorted({str(cell) for cell in cells})]
        for name, cells in pd.concat(frames).items()
    }


def train(name: str, log: orlbook.Log, steps: int, out: Path | None) -> Any:
    _, algorithm, settings = RUNS[name]
    options = {"steps": steps, "out": out, "resume": out is not None, "progress": False}
    return orlbook.train(algorithm, log, **options, **settings)


def examples(root: Path) -> dict[str, list[tuple[str, str]]]:
    """For each page of the manual, the language and the code of each block."""
    fence = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
    pages = [root / "README.md", *sorted(root.glob("docs/[a-z]*.md"))]
    blocks = {page.name: fence.findall(page.read_text(encoding="utf-8")) for page in pages}
    return {name: found for name, found in blocks.items() if found}


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, table in ("visits", visits()), ("trial", trial()):
        table.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")
    logs = {x: orlbook.read_log(table_for(x, folder), columns=COLUMNS[x]) for x in COLUMNS}
    facts: dict[str, Any] = {"logs": {}, "runs": {}}
    for name, log in logs.items():
        log.save(folder / f"{name}.npz")
        facts["logs"][name] = contents(log)
    facts["cells"] = {name: seen_by_a_function(logs[name]) for name in ("mixed", "typed")}
    for name, (source, _, _) in RUNS.items():
        policy = train(name, logs[source], STEPS, folder / name)
        later, states = train(name, logs[source], RESUMED_STEPS, None), states_of(source, folder)
        (folder / name / "curves.csv").unlink()
        facts["runs"][name] = {
            "info": policy.info,
            "curves": list(policy.curves),
            "actions": actions_of(policy, states),
            "sampled": actions_of(policy, states, sample=True, seed=0),
            "resumed_actions": actions_of(later, states),
        }
    log = logs["numbered"]
    facts["report"] = orlbook.evaluate(log, np.tile([0, 0.4, 0, 0.6], (8, 1)), gamma=0.9).to_dict()
    facts["report"]["source"] = "visits.csv"
    shown = {"examples": examples(Path.cwd())}
    with chdir(folder):
        for name, command in COMMANDS.items():
            assert cli.main([*command.split(), "--out", name]) == 0
        Path("search/report.html").unlink()
    for name, record in ("examples", shown), ("facts", facts):
        parts = (
            f"{json.dumps(part)}: {{\n"
            + ",\n".join(f"  {json.dumps(key)}: {json.dumps(x)}" for key, x in items.items())
            + "\n}"
            for part, items in record.items()
        )
        (folder / f"{name}.json").write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
