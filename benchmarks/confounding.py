"""How often the limits of `orlbook.sensitivity` cover the truth, and what they cost in time.

    python benchmarks/confounding.py coverage
    python benchmarks/confounding.py speed

In the `worst` problems the hidden cause is the most harmful that the odds allow, so the truth lies
on the lower bound itself, and the limit should miss it one time in forty.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import orlbook
from orlbook import tasks
from orlbook.ope.robust import robust_value

Noise = Callable[[np.ndarray], np.ndarray]


def worst(
    n: int,
    rng: np.random.Generator,
    *,
    odds: float,
    horizon: int = 1,
    noise: Noise = stats.norm.ppf,
    labels: int = 0,
    binary: bool = False,
    forced: bool = False,
) -> pd.DataFrame:
    """The logger avoids action 1 when its luck would be among the worst 1 / (1 + odds)."""
    x, steps, share = rng.normal(size=(n, 3)), [], 1 / (1 + odds)
    for t in range(horizon):
        if labels:
            x[:, :] = np.digitize(x[:, :1], np.linspace(-1.5, 1.5, labels - 1)) * 3 / labels - 1.5
        e = 0.15 + 0.7 / (1 + np.exp(x[:, 1] / 2 - x[:, 0]))
        most, least = e + (1 - e) * odds, e + (1 - e) / odds
        unlucky = rng.random(n) < most * share
        rank = np.where(unlucky, rng.uniform(0, share, n), rng.uniform(share, 1, n))
        action = (rng.random(n) < e / np.where(unlucky, most, least)) | forced
        reward = x[:, 0] + 0.3 * action + (1 + 0.5 * np.tanh(x[:, 2])) * noise(rank)
        state = (
            {"state": x[:, 0].astype(str)} if labels else {f"state_{i}": x[:, i] for i in range(3)}
        )
        row = {"episode": range(n), "t": t, "action": 1 * action}
        steps.append(
            pd.DataFrame(row | state | {"reward": 1.0 * (reward > 0) if binary else reward})
        )
        x = np.column_stack([(x[:, 0] + stats.norm.ppf(rank)) / 2, rng.normal(size=(n, 2))])
    return pd.concat(steps)


@dataclass
class Problem:
    draw: Callable[[int, np.random.Generator], object]
    truth: float
    odds: float
    n_episodes: int
    n_logs: int
    persistent: bool = False
    policy: object = "always:1"


def worst_case(n_episodes: int, n_logs: int, **how: object) -> Problem:
    def draw(n: int, rng: np.random.Generator) -> orlbook.Log:
        kinds = {"state": "label"} if how.get("labels") else None
        return orlbook.read_log(worst(n, rng, **how), kinds=kinds)

    truth = worst(2_000_000, np.random.default_rng(0), forced=True, **how).reward.sum() / 2_000_000
    return Problem(draw, truth, how["odds"], n_episodes, n_logs)


def coin(task: tasks.Confounded, n_episodes: int, *, persistent: bool = False) -> Problem:
    target = task.behavior.new_tensor([0, 1]).expand(3, 2)
    return Problem(task.collect, float(task.value(target)), 4, n_episodes, 200, persistent)


def long_episodes(odds: float, horizon: int) -> Problem:
    """The worst cause leaves the log as it is, and makes the robust operator's value the truth."""
    rng = np.random.default_rng(0)
    world = tasks.random_mdp(8, 2, rng)
    logger = tasks.random_policy(world, rng, concentration=5)
    target = logger.lerp(tasks.random_policy(world, rng), 6 / horizon)
    truth, _ = robust_value(world, logger, target, odds=odds, gamma=1, horizon=horizon)

    def draw(n: int, rng: np.random.Generator) -> orlbook.Log:
        return replace(tasks.collect(world, logger, n, rng, horizon=horizon), behavior_prob=None)

    return Problem(draw, float(truth), odds, 1000, 200, policy=target)


PROBLEMS = {
    "worst, labels, 20 steps": partial(long_episodes, 1.5, 20),
    "worst, labels, 20 steps, odds 2": partial(long_episodes, 2, 20),
    "worst, labels, 20 steps, odds 3": partial(long_episodes, 3, 20),
    "worst, labels, 60 steps": partial(long_episodes, 1.5, 60),
    "fresh coin, 2 steps": partial(coin, tasks.fresh_coin(2), 1000),
    "lasting coin, persistent": partial(coin, tasks.lasting_coin(), 1000, persistent=True),
    "lasting coin, taken for fresh": partial(coin, tasks.lasting_coin(), 1000),
    "worst, labels": partial(worst_case, 2000, 400, odds=2, labels=6),
    "worst, labels, 200 rows": partial(worst_case, 200, 400, odds=2, labels=6),
    "worst, labels, odds 5": partial(worst_case, 2000, 400, odds=5, labels=6),
    "worst, labels, heavy tails": partial(
        worst_case, 2000, 400, odds=2, labels=6, noise=stats.t(3).ppf
    ),
    "worst, labels, 4 steps": partial(worst_case, 2000, 400, odds=2, labels=6, horizon=4),
    "worst, features": partial(worst_case, 2000, 150, odds=2),
    "worst, features, 0 or 1": partial(worst_case, 2000, 150, odds=3, binary=True),
    "worst, features, 3 steps": partial(worst_case, 2000, 100, odds=2, horizon=3),
}


def bounds(problem: Problem, log: object, odds: list[float]) -> orlbook.Sensitivity:
    options = {"gamma": 1, "odds": odds, "persistent": problem.persistent}
    return orlbook.sensitivity(log, problem.policy, **options)


def coverage(name: str, problem: Problem, first_seed: int, most: int) -> None:
    rows = []
    for seed in range(first_seed, first_seed + min(problem.n_logs, most)):
        log = problem.draw(problem.n_episodes, np.random.default_rng(seed))
        table = bounds(problem, log, [1, problem.odds]).to_frame()
        covers = (table.lower_limit <= problem.truth) & (problem.truth <= table.upper_limit)
        rows.append([*covers, problem.truth - table.lower[1], table.lower[0] - problem.truth])
    plain, robust, slack, bias = np.nanmean(rows, 0)
    print(f"| {name} | {len(rows)} | {plain:.1%} | {robust:.1%} | {slack / bias:.0%} |", flush=True)


def speed(name: str, problem: Problem) -> None:
    rng, seconds = np.random.default_rng(0), []
    log = problem.draw(100_000 // problem.draw(2, rng).max_length, rng)
    for work in (
        partial(orlbook.evaluate, log, problem.policy, gamma=1),
        partial(bounds, problem, log, [1, 1.5, 2, 3, 5]),
    ):
        times = []
        for _ in range(2):
            began = time.process_time()
            work()
            times.append(time.process_time() - began)
        seconds.append(min(times))
    print(
        f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("coverage", "speed"))
    parser.add_argument("--only", default="", help="the problems whose names hold this")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--most", type=int, default=400, help="logs of each problem")
    args = parser.parse_args()
    for name, make in PROBLEMS.items():
        if args.only in name and args.what == "speed":
            speed(name, make())
        elif args.only in name:
            coverage(name, make(), args.first_seed, args.most)


if __name__ == "__main__":
    main()
