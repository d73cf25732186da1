"""The data and sizes that both sides are given, and the protocol by which they are timed."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

BATCH, N_STATES, N_ACTIONS, GAMMA = 256, 50, 4, 0.99
N_EPISODES, HORIZON, N_RESAMPLES = 10_000, 100, 10_000


@dataclass(frozen=True)
class Workload:
    """`repeats` calls, or updates, make one timed round. `goal` is the speed-up aimed for."""

    kind: str
    repeats: int
    goal: float | None = None
    width: int = 256
    discrete: bool = False
    precision: str = "float32"
    n_seeds: int = 1
    compiled: bool = False
    peer: str = "d3rlpy"
    whole: bool = False  # a round is one call, with every default, from a log to a policy
    n_actions: int = 0


def _beside_jax(name: str, kind: str) -> dict[str, Workload]:
    small = Workload(kind, 600, 1.4, width=64, compiled=True, peer="JAX")
    return {
        f"{name} 64": small,
        f"{name} 64, 8 seeds": replace(small, repeats=80, goal=None, n_seeds=8),
        f"{name} 256": replace(small, repeats=80, goal=1.25, width=256),
        f"{name} 64, eager": replace(small, repeats=150, goal=None, compiled=False),
    }


WORKLOADS = {
    "`train`, TD3+BC 64": Workload("td3bc", 20_000, 1.2, width=64, peer="JAX", whole=True),
    **_beside_jax("TD3+BC", "td3bc"),
    **_beside_jax("IQL", "iql"),
    "discrete CQL 64": Workload("cql", 200, width=64, discrete=True, compiled=True),
    "discrete FQE 64": Workload("fqe", 200, width=64, discrete=True, compiled=True),
    "SAC 256": Workload("sac", 30, compiled=True),
    "CQL 256": Workload("cql", 6, 3, compiled=True),
    "CQL 256, eager": Workload("cql", 6),
    "BEAR 256": Workload("bear", 10, compiled=True),
    "AWAC 256": Workload("awac", 30, compiled=True),
    "SAC 256, bfloat16": Workload("sac", 30, precision="bfloat16"),
    "six estimators": Workload("estimates", 2, peer="SCOPE-RL"),
    "six intervals": Workload("intervals", 1, peer="SCOPE-RL"),
    "`evaluate`, 34 items": Workload("evaluate", 2, 0.25, peer="with `Ridge()`", n_actions=34),
    "`tree`, 1,000 actions": Workload("tree", 1, 0.1, peer="100 actions", n_actions=1000),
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


def serve(build: Callable[[Workload], Callable[[int], object]]) -> None:
    """Warm up, then time one round for each line on standard input. Replies are JSON lines."""
    replies, sys.stdout = sys.stdout, sys.stderr
    workload = WORKLOADS[sys.argv[1]]
    built, work = sum(os.times()[:4]), build(workload)
    answer = work(0 if workload.whole or workload.kind == "intervals" else workload.repeats)
    facts = {"answer": answer, "ready": sum(os.times()[:4]) - built}
    print(json.dumps(facts), file=replies, flush=True)
    for _ in sys.stdin:
        began = time.process_time()
        work(workload.repeats)
        seconds = (time.process_time() - began) / workload.repeats
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"seconds": seconds, "peak": peak}), file=replies, flush=True)
