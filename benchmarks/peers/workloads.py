"""The data and sizes that both sides are given, and the protocol by which they are timed."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

BATCH, N_STATES, N_ACTIONS, GAMMA = 256, 50, 4, 0.99
N_EPISODES, HORIZON, N_RESAMPLES = 10_000, 100, 10_000


@dataclass(frozen=True)
class Workload:
    """`repeats` calls, or updates, make one timed round. `goal` is the speed-up aimed for."""

    kind: str
    repeats: int
    goal: float
    width: int = 256
    discrete: bool = False
    precision: str = "float32"
    n_seeds: int = 1
    compiled: bool = False
    peer: str = "theirs.py"


WORKLOADS = {
    "SAC": Workload("sac", 40, 2.4),
    "CQL": Workload("cql", 6, 1.7),
    "BEAR": Workload("bear", 20, 2),
    "AWAC": Workload("awac", 40, 2),
    "IQL": Workload("iql", 40, 2),
    "TD3+BC": Workload("td3bc", 40, 2),
    "SAC, bfloat16": Workload("sac", 40, 3, precision="bfloat16"),
    "CQL, bfloat16": Workload("cql", 6, 3, precision="bfloat16"),
    "discrete CQL": Workload("cql", 200, 7, width=64, discrete=True),
    "discrete CQL, 8 seeds": Workload("cql", 200, 15, width=64, discrete=True, n_seeds=8),
    "discrete FQE": Workload("fqe", 200, 7, width=64, discrete=True),
    "discrete FQE, 8 seeds": Workload("fqe", 200, 15, width=64, discrete=True, n_seeds=8),
    "six estimators": Workload("estimates", 2, 10),
    "six intervals": Workload("intervals", 1, 15),
}


def transitions(*, discrete: bool) -> dict[str, np.ndarray]:
    """100,000 rows of HalfCheetah's sizes, in D4RL's layout. Their values do not affect speed."""
    rng, n = np.random.default_rng(0), 100_000
    actions = rng.integers(6, size=n) if discrete else rng.uniform(-1, 1, (n, 6)).astype("f4")
    return {
        "observations": rng.standard_normal((n, 17), "f4"),
        "actions": actions,
        "rewards": rng.standard_normal(n, "f4"),
        "terminals": np.arange(n) % 1000 == 999,
    }


def bandit_rows() -> dict[str, np.ndarray]:
    """A million rows of a uniform policy, with a target and a Q table."""
    rng, n = np.random.default_rng(0), N_EPISODES * HORIZON
    return {
        "state": rng.integers(N_STATES, size=n),
        "action": rng.integers(N_ACTIONS, size=n),
        "reward": rng.random(n),
        "behavior_prob": np.full(n, 1 / N_ACTIONS),
        "target": rng.dirichlet([200] * N_ACTIONS, N_STATES),
        "q": rng.normal(30, 1, (N_STATES, N_ACTIONS)),
    }


def serve(build: Callable[[Workload], Callable[[int], object]], **extra: Callable) -> None:
    """Warm up, then time one round for each line on standard input. Replies are JSON lines."""
    replies, sys.stdout = sys.stdout, sys.stderr
    workload = WORKLOADS[sys.argv[1]]
    work = build(workload)
    answer = work(min(workload.repeats, 4) if workload.kind != "intervals" else 0)
    facts = {name: measure(workload, work) for name, measure in extra.items()}
    print(json.dumps({"answer": answer, **facts}), file=replies, flush=True)
    for _ in sys.stdin:
        began = time.process_time()
        work(workload.repeats)
        seconds = (time.process_time() - began) / workload.repeats
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"seconds": seconds, "peak": peak}), file=replies, flush=True)
