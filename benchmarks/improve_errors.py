"""How often does `improve` return a policy where there is no gain, and find one where there is?

    python benchmarks/improve_errors.py [--null 400] [--gain 20] [--first 0] [--out FILE]

Rows are appended as they finish, and a second call resumes.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import orlbook

STATE = ["age", "visits", "plan", "noise"]
NULLS = ("normal", "clicks", "skewed", "confounded")


def people(n: int, rng: np.random.Generator) -> pd.DataFrame:
    columns = {
        "age": rng.uniform(20, 80, n),
        "visits": rng.poisson(4, n),
        "noise": rng.normal(size=n),
    }
    return pd.DataFrame(columns).assign(plan=rng.choice(["basic", "gold", "trial"], n))


def best_action(frame: pd.DataFrame) -> np.ndarray:
    return np.where(frame.age < 50, frame.plan == "gold", frame.visits > 3).astype(int)


def run(kind: str, seed: int) -> dict[str, Any]:
    """In the null logs the action changes nothing. In `gain` the best one adds half a noise sd."""
    rng = np.random.default_rng([seed, *kind.encode()])
    frame = people(6000 if kind == "gain" else 1000, rng)
    n, level = len(frame), (frame.age - 50) / 30
    second = 0.5 + 0.3 * level if kind == "confounded" else np.full(n, 0.5)
    action = (rng.random(n) < second).astype(int)
    reward = {
        "clicks": 1.0 * (rng.random(n) < 0.05 + 0.03 * level),
        "skewed": rng.lognormal(level, 0.7),
        "gain": rng.normal(level + 0.5 * (action == best_action(frame))),
    }.get(kind, rng.normal(level))
    frame = frame.assign(action=action, reward=reward)
    if kind != "confounded":
        frame["behavior_prob"] = 0.5
    log = orlbook.read_log(frame, columns={"state": STATE})
    # The networks of the default candidates only add time to a test that is made once either way.
    candidates = None if kind == "gain" or seed % 10 == 0 else ["constant", "tree"]
    result = orlbook.improve(
        log, candidates=candidates, unconfounded=True, seed=seed, progress=False
    )
    fresh = people(20_000, rng)
    right = (result.candidate.act(fresh) == best_action(fresh)).mean()
    return {"kind": kind, "seed": seed, "returned": bool(result.policy), "right": right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--null", type=int, default=400, help="logs with no gain")
    parser.add_argument("--gain", type=int, default=20, help="logs with one")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--out", type=Path, default=Path("out/improve.csv"))
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    jobs = [("gain", args.first + i) for i in range(args.gain)]
    jobs += [(NULLS[i % len(NULLS)], args.first + i // len(NULLS)) for i in range(args.null)]
    done = pd.read_csv(args.out)[["kind", "seed"]].to_numpy().tolist() if args.out.exists() else []
    for job in (job for job in jobs if list(job) not in done):
        row = pd.DataFrame([run(*job)])
        row.to_csv(args.out, mode="a", header=not args.out.exists(), index=False)
    rows = pd.read_csv(args.out)
    print(rows.groupby("kind").returned.agg(logs="size", returned="sum"))
    print(
        "Share of fresh rows with the best action:", rows.query("kind == 'gain'").right.describe()
    )


if __name__ == "__main__":
    main()
