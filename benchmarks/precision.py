"""Does training in bfloat16 return as much as in float32? Rows are printed as CSV.

    python benchmarks/precision.py [--steps 5000]

The log is 100,000 Pendulum steps of random actions. Each figure is one seed's last policy.
It needs a processor with bfloat16 instructions.
"""

import argparse

import numpy as np

from orlbook.learners import Run
from orlbook.tasks import control


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    log = control.dataset("Pendulum-v1", "random")
    print("algorithm,precision,first,second,third")
    for algorithm in "sac", "cql":
        for precision in "float32", "bfloat16":
            run = Run(algorithm, log, n_seeds=3, hidden_sizes=(64, 64), precision=precision)
            run.train(args.steps)
            tests = (
                control.rollout("Pendulum-v1", policy, 20, np.random.default_rng(1))
                for policy in run.policies()
            )
            scores = (f"{test.returns().mean():.0f}" for test in tests)
            print(algorithm, precision, *scores, sep=",", flush=True)


if __name__ == "__main__":
    main()
