"""Does training in bfloat16 return as much as in float32? Rows are printed as CSV.

    python benchmarks/precision.py [--emulate]

The log is 100,000 Pendulum steps of random actions. Each figure is one seed's last policy.
"""

import argparse

import numpy as np
import torch
from torch import Tensor

from orlbook.learners import Run
from orlbook.tasks import control


def emulate_bfloat16() -> None:
    """Round as the hardware does: bfloat16 operands and results, with sums kept in float32."""
    product = torch.baddbmm

    def rounded(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return product(bias.float(), x.float(), weight.float()).to(weight.dtype)

    torch.baddbmm = rounded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--emulate", action="store_true", help="for processors without bfloat16")
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    if args.emulate:
        emulate_bfloat16()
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
