"""Every learner at its default settings on a Pendulum log, scored in the simulator.

    python benchmarks/pendulum_learners.py random --algorithms bc sac cql
    python benchmarks/pendulum_learners.py path/to/pendulum_v1.1.0.h5

The log is one of the workbook's kinds, with 100,000 steps, or any file that `read_log` opens.
Networks are 64 x 64. The score is the last policy's mean return over 20 episodes, from starts that
all policies share. Rows are printed as CSV as they finish.
"""

import argparse
import time

import numpy as np

import orlbook
from orlbook.tasks import control

TASK = "Pendulum-v1"
KINDS = ("narrow", "medium", "mixed", "random")
ALGORITHMS = ("bc", "sac", "bear", "abm", "awac", "td3bc", "iql", "cql", "mbpo", "mopo", "morel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", help=f"{', '.join(KINDS)}, or a file")
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS, choices=ALGORITHMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    log = control.dataset(TASK, args.log) if args.log in KINDS else orlbook.read_log(args.log)
    print("algorithm,seed,return,q_policy,cpu_seconds")
    for seed in args.seeds:
        for algorithm in args.algorithms:
            start = time.process_time()
            policy = orlbook.train(
                algorithm, log, steps=args.steps, seed=seed, hidden_sizes=(64, 64)
            )
            seconds = time.process_time() - start
            returns = control.rollout(TASK, policy, 20, np.random.default_rng(1)).returns()
            q = policy.curves.iloc[-1].get("q_policy", np.nan)
            figures = (returns.mean(), q, seconds)
            print(algorithm, seed, *(f"{x:.0f}" for x in figures), sep=",", flush=True)


if __name__ == "__main__":
    main()
