"""Speed and memory beside JAX, d3rlpy and SCOPE-RL: `make bench [WORKLOADS="SAC CQL"]`.

Each side runs in a process of its own, on one thread and the same data. They take turns, round by
round, and the ratio is the median over rounds of their CPU time over ours. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from workloads import WORKLOADS

COLUMNS = "Work", "Beside", "Theirs, ms", "Ours, ms", "Ratio", "Range", "Goal", "Peak MB", "Wait, s"


def start(python: str, script: str, name: str, cache: str, *more: str) -> subprocess.Popen:
    command = [python, str(Path(__file__).with_name(script)), name, *more]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"OMP_NUM_THREADS": "1", "ORLBOOK_CACHE": cache}
    return subprocess.Popen(command, env=env, text=True, **pipes)


def reply(side: Any, *, ask: bool = True) -> dict[str, Any]:
    if ask:
        print(file=side.stdin, flush=True)
    if not (line := side.stdout.readline()):
        sys.exit(side.stderr.read())
    return json.loads(line)


def compare(name: str, peers: str, n_rounds: int) -> list[str]:
    workload = WORKLOADS[name]
    peer = peers, "in_jax.py" if workload.peer == "JAX" else "theirs.py"
    peer = (sys.executable, "ours.py") if workload.n_actions else peer
    if workload.precision == "bfloat16" and "bf16" not in Path("/proc/cpuinfo").read_text():
        return [name, workload.peer, "", "", "no bfloat16 here", "", "", "", ""]
    with tempfile.TemporaryDirectory() as cache:
        waits = []
        if workload.compiled:
            with start(sys.executable, "ours.py", name, cache) as first:
                waits.append(reply(first, ask=False)["ready"])
        with (
            start(*peer, name, cache, "peer") as theirs,
            start(sys.executable, "ours.py", name, cache) as ours,
        ):
            their_facts, facts = reply(theirs, ask=False), reply(ours, ask=False)
            if facts["answer"]:
                np.testing.assert_allclose(facts["answer"], their_facts["answer"], rtol=1e-6)
            rounds = [(reply(theirs), reply(ours)) for _ in range(n_rounds)]
    ratios = [a["seconds"] / b["seconds"] for a, b in rounds]
    sides = zip(*rounds, strict=True)
    return [
        name,
        workload.peer,
        *(f"{1000 * median(x['seconds'] for x in side):,.2f}" for side in sides),
        f"{median(ratios):.2f}",
        f"{min(ratios):.2f}–{max(ratios):.2f}",
        f"{workload.goal:g}" if workload.goal else "",
        " / ".join(f"{x['peak'] / 1e6:,.0f}" for x in rounds[-1]),
        f"{waits[0]:.1f} / {facts['ready']:.1f}" if waits else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="the Python of an environment with requirements.txt")
    parser.add_argument("workloads", nargs="*", help="the start of each name; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for name in WORKLOADS:
        if name.startswith(tuple(args.workloads or [""])):
            print(f"| {' | '.join(compare(name, args.peers, args.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
