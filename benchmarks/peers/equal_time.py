"""Who earns more for the same CPU time, each library at its own defaults?

    python benchmarks/peers/equal_time.py .venv-peers/bin/python [--seconds 180] [--seeds 1 2 3]

Each side trains on one thread until its time is up. Ours compiles, from an empty cache, within that
time. d3rlpy is given the scalers of its own reproductions where a learner needs them. Both last
policies meet the same 20 starts. Rows are printed as CSV.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

ALGORITHMS = ("td3bc", "iql", "cql")
LOGS = ("HalfCheetah-v5/sac-medium", "Hopper-v5/sac-medium-replay")
N_EPISODES, STRETCH = 20, 100


def cpu_time() -> float:
    """With that of the compiler, which is another process."""
    return sum(os.times()[:4])


def ours(algorithm: str, task: str, path: str, seed: int, seconds: float) -> tuple[int, float]:
    from orlbook import learners, read_log
    from orlbook.tasks import control

    log, end = read_log(path), cpu_time() + seconds
    run = learners.Run(algorithm, log, seed=seed, compile=True)
    while cpu_time() < end:
        run.train(STRETCH, progress=False)
    episodes = control.rollout(task, run.policies()[0], N_EPISODES, np.random.default_rng(0))
    return run.step, float(episodes.returns().mean())


def theirs(algorithm: str, task: str, path: str, seed: int, seconds: float) -> tuple[int, float]:
    import d3rlpy
    import gymnasium
    from d3rlpy import algos, preprocessing

    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(**np.load(path))
    config = {
        "td3bc": algos.TD3PlusBCConfig(
            observation_scaler=preprocessing.StandardObservationScaler()
        ),
        "iql": algos.IQLConfig(
            reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
        ),
        "cql": algos.CQLConfig(),
    }[algorithm]
    model, end = config.create(), cpu_time() + seconds
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in model.fitter(data, 10**9, STRETCH, **silent):
        if cpu_time() >= end:
            break
    env, total = gymnasium.make(task), 0.0
    for start in np.random.default_rng(0).integers(2**31, size=N_EPISODES):  # as `rollout` draws
        state, over = env.reset(seed=int(start))[0], False
        while not over:
            state, reward, fell, cut, _ = env.step(model.predict(state[None])[0])
            total, over = total + float(reward), fell or cut
    return model.grad_step, total / N_EPISODES


def main() -> None:
    from orlbook.tasks import control

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", help="the Python of an environment with requirements.txt")
    parser.add_argument("--algorithms", nargs="+", default=ALGORITHMS, choices=ALGORITHMS)
    parser.add_argument("--logs", nargs="+", default=LOGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=180)
    args = parser.parse_args()
    print("log,algorithm,seed,our_steps,our_return,their_steps,their_return")
    for seed, name, algorithm in product(args.seeds, args.logs, args.algorithms):
        task, kind = name.split("/")
        log, cells = control.dataset(task, kind), [name, algorithm, str(seed)]
        with tempfile.TemporaryDirectory() as folder:
            log.save(f"{folder}/ours.npz")
            arrays = {"observations": log.state, "actions": log.action.float()}
            arrays |= {"terminals": log.terminated, "timeouts": log.truncated}
            np.savez(f"{folder}/theirs.npz", rewards=log.reward.float(), **arrays)
            env = os.environ | {"OMP_NUM_THREADS": "1", "ORLBOOK_CACHE": folder}
            for side, python in ("ours", sys.executable), ("theirs", args.peers):
                work = algorithm, task, f"{folder}/{side}.npz", seed, args.seconds
                code = f"import equal_time; print('%d,%.0f' % equal_time.{side}{work!r})"
                how = {"env": env | {"PYTHONPATH": str(Path(__file__).parent)}, "text": True}
                cells.append(subprocess.check_output([python, "-c", code], **how).split()[-1])
        print(",".join(cells), flush=True)


if __name__ == "__main__":
    main()
