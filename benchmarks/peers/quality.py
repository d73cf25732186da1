"""Do our learners return as much as d3rlpy's, on the same Pendulum log with the same settings?

    python benchmarks/peers/quality.py .venv-peers/bin/python [--steps 5000] [--seeds 0 1 2]

Networks are 64 x 64. Both get the same settings, with none of our safeguards. The score is the
last policy's mean return over 20 episodes, from starts that all share. Rows are printed as CSV.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import orlbook
from orlbook.tasks import control

ALGORITHMS, TASK, N_EPISODES = ("cql", "bear", "awac", "iql", "td3bc"), "Pendulum-v1", 20
AS_THEIRS = {
    "bear": {
        "n_deployed_samples": 100,
        "mmd_threshold": 0.05,
        "above_floor": False,
        "cloning_weight": 0,
        "n_step": 1,
        "n_target_samples": 10,
        "min_weight": 0.75,
    },
    "cql": {"cloning_weight": 0, "alpha": 1, "n_action_samples": 3},
    "awac": {"min_weight": 0, "max_weight": 100, "temperature": 0.3},
    "iql": {"temperature": 0.3},
    "td3bc": {"q_weight": 2.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", help="the Python of an environment with requirements.txt")
    parser.add_argument("--kind", default="mixed", choices=("narrow", "medium", "mixed", "random"))
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS, choices=ALGORITHMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    log = control.dataset(TASK, args.kind)
    # d3rlpy's reward scaler does this for its side, and TD3+BC depends on the zero of reward.
    log = replace(log, reward=log.reward - log.reward.mean())
    starts = np.random.default_rng(1).integers(2**31, size=N_EPISODES)  # as `rollout` draws them
    columns = {"observations": log.state, "actions": log.action, "rewards": log.reward.float()}
    script = Path(__file__).with_name("their_policy.py")
    print("algorithm,seed,orlbook,d3rlpy")
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **columns, terminals=log.terminated, timeouts=log.truncated)
        for seed in args.seeds:
            for name in args.algorithms:
                settings = {"hidden_sizes": (64, 64), "layer_norm": False, "progress": False}
                settings |= AS_THEIRS[name] | {"n_critics": 2, "start_share": 0}
                policy = orlbook.train(name, log, steps=args.steps, seed=seed, **settings)
                ours = control.rollout(TASK, policy, N_EPISODES, np.random.default_rng(1)).returns()
                command = map(str, (args.peers, script, name, file.name, args.steps, seed, *starts))
                theirs = float(subprocess.check_output([*command], text=True).split()[-1])
                print(f"{name},{seed},{ours.mean():.0f},{theirs:.0f}", flush=True)


if __name__ == "__main__":
    main()
