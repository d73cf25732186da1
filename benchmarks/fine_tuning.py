"""Does a log save online steps? On the continuous mountain car, which pays only at the summit.

A driver who mostly pushes the way that the car is rolling, in bursts, writes the log. Each learner
trains on it, and then goes on in the simulator. Rows are printed as CSV.
"""

import argparse

import gymnasium
import numpy as np
import pandas as pd

import orlbook
from orlbook.learners import fine_tune
from orlbook.tasks.control import rollout

CAR, LIMIT = "MountainCarContinuous-v0", 200


class Sparse(gymnasium.Wrapper):
    """Every step costs 1 until the summit, or the limit."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make(CAR, max_episode_steps=LIMIT))

    def step(self, action: np.ndarray) -> tuple:
        state, _, *ends = self.env.step(action)
        return state, -1.0, *ends


def drive(n_episodes: int, skill: float, rng: np.random.Generator) -> orlbook.Log:
    """With the chance `skill`, a burst of five steps pushes along; otherwise it is random."""
    env, rows = Sparse(), []
    for episode in range(n_episodes):
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        for t in range(LIMIT):
            if t % 5 == 0:
                knows, push = rng.random() < skill, rng.uniform(-1, 1)
            action = np.clip((np.sign(state[1]) if knows else push) + 0.2 * rng.normal(), -1, 1)
            after, reward, terminated, *_ = env.step(np.float32([action]))
            rows.append((episode, *state, action, reward, *after, terminated))
            state = after
            if terminated:
                break
    names = ["episode", "state_0", "state_1", "action_0", "reward", "next_state_0", "next_state_1"]
    return orlbook.read_log(pd.DataFrame(rows, columns=[*names, "terminated"]))


def mean_return(policy: orlbook.learners.TrainedPolicy) -> float:
    return float(rollout(Sparse, policy, 10, np.random.default_rng(0)).returns().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["calql", "iql", "td3bc", "sac"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--offline", type=int, default=5000, help="updates on the log")
    parser.add_argument("--online", type=int, default=6000, help="steps in the simulator")
    parser.add_argument("--scratch", action="store_true", help="five random episodes for a log")
    args = parser.parse_args()
    print("algorithm,seed,logged,returns at each 2,000 steps")
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        log = drive(5, 0.0, rng) if args.scratch else drive(30, 0.3, rng)
        for name in args.algorithms:
            options = {"hidden_sizes": (64, 64), "action_bounds": (-1, 1), "progress": False}
            steps = 1 if args.scratch else args.offline
            policy = orlbook.train(name, log, steps=steps, seed=seed, **options)
            how = {"report_every": 2000, "score": mean_return, "progress": False}
            tuned = fine_tune(policy, Sparse, args.online, np.random.default_rng(seed), **how)
            returns = [
                float(log.returns().mean()),
                mean_return(policy),
                *tuned.curves.score.dropna(),
            ]
            print(name, seed, *(round(x) for x in returns), sep=",", flush=True)


if __name__ == "__main__":
    main()
