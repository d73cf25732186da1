"""What do CUDA graphs, and many seeds in one model, gain on a GPU? `make bench-gpu`.

It needs only torch, numpy and pandas. Times are wall-clock, with the device synchronized.
"""

import argparse
import time
from statistics import median

import numpy as np
import pandas as pd
import torch

from orlbook import read_log
from orlbook.fitting.devices import resolve_device
from orlbook.learners.run import Run

FORMS = {
    "eager": {},
    "graph": {"compile": True},
    "32 seeds": {"compile": True, "n_seeds": 32},
}


def seconds(run: Run, steps: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    run.train(steps, report_every=10**9, progress=False)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["sac", "cql", "iql", "td3bc"])
    parser.add_argument("--steps", type=int, default=500)
    args = parser.parse_args()
    device = resolve_device("cuda")
    names = [*(f"state_{i}" for i in range(17)), *(f"action_{i}" for i in range(6)), "reward"]
    frame = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (100_000, 24)), columns=names)
    log = read_log(frame.assign(episode=frame.index // 1000))
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print("algorithm,eager_ms,graph_ms,32_seeds_ms,speed_up,cost_of_32_seeds")
    for name in args.algorithms:
        runs = [Run(name, log, device=device, **form) for form in FORMS.values()]
        _, *rounds = ([seconds(run, args.steps) for run in runs] for _ in range(4))
        eager, graph, many = map(median, zip(*rounds, strict=True))
        figures = 1000 * eager, 1000 * graph, 1000 * many, eager / graph, many / graph
        print(name, *(f"{x:.2f}" for x in figures), sep=",", flush=True)


if __name__ == "__main__":
    main()
