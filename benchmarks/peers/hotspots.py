"""Where eager workloads spend their time: `python benchmarks/peers/hotspots.py "IQL 64, eager"`."""

import argparse
from functools import partial
from statistics import median
from timeit import repeat

import torch
from ours import build
from torch.profiler import profile
from workloads import WORKLOADS

PRODUCTS = ("aten::baddbmm", "aten::bmm", "aten::mm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    torch.set_num_threads(1)
    print("| Work | Matrix products | Tensor operations | Next largest |\n|---|---|---|---|")
    for name in parser.parse_args().names:
        work = build(WORKLOADS[name])
        work(4)
        # Timed apart from the profiler, which slows the Python between the operations.
        whole = 1e6 * median(repeat(partial(work, 10), number=1, repeat=5))
        with profile() as profiler:
            work(10)
        events = [e for e in profiler.key_averages() if e.key.startswith("aten::")]
        shares = {event.key: event.self_cpu_time_total / whole for event in events}
        products = sum(shares.pop(key, 0) for key in PRODUCTS)
        largest = sorted(shares, key=shares.get, reverse=True)[:3]
        rest = ", ".join(f"`{key[6:]}` {shares[key]:.0%}" for key in largest)
        print(f"| {name} | {products:.0%} | {sum(e.count for e in events) // 10:,} | {rest} |")


if __name__ == "__main__":
    main()
