"""Train SAC online until it is a third as good as an expert, and keep it and its replay buffer.

    python scripts/train_sac_loggers.py Hopper-v5 lib/orlbook/tasks/control/sac

This is D4RL's recipe for its `medium` and `medium-replay` data. It takes 5 to 15 minutes a task on
one core. The result depends on the processor's rounding, so the library ships the files. With
`--logs` it writes the two logs themselves, for `orlbook benchmark`.
"""

import argparse
import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import orlbook
from orlbook.learners import Run, TrainedPolicy, fine_tune
from orlbook.tasks.control import rollout

EXPERT = {"HalfCheetah-v5": 12135.0, "Hopper-v5": 3234.3, "Walker2d-v5": 4592.3}
RANDOM_STEPS, MOST_STEPS, CHECK_EVERY, TEST_EPISODES = 5000, 500_000, 2000, 10
MEDIUM_ROWS = 100_000
SETTINGS = {"hidden_sizes": (128, 128), "learning_rate": 1e-3, "polyak": 0.01, "layer_norm": True}


class Recorder(gymnasium.Wrapper):
    """Keeps every step. A reset in the middle of an episode lets that episode go on."""

    def __init__(self, task: str) -> None:
        super().__init__(gymnasium.make(task, disable_env_checker=True))
        self.steps: list[tuple[Any, ...]] = []
        self.state: np.ndarray | None = None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if self.state is None:
            self.state, _ = self.env.reset(**options)
        return self.state, {}

    def step(self, action: Any) -> tuple[Any, ...]:
        result = next_state, reward, terminated, truncated, _ = self.env.step(action)
        self.steps.append((self.state, action, reward, next_state, terminated, truncated))
        self.state = None if terminated or truncated else next_state
        return result

    def log(self) -> orlbook.Log:
        names = "state", "action", "reward", "next_state", "terminated", "truncated"
        parts = zip(names, zip(*self.steps, strict=True), strict=True)
        columns = {name: torch.tensor(np.array(x)) for name, x in parts}
        columns["truncated"][-1] = True
        columns["truncated"] &= ~columns["terminated"]
        ends = (columns["terminated"] | columns["truncated"]).nonzero()[:, 0] + 1
        return orlbook.Log(offsets=torch.nn.functional.pad(ends, (1, 0)), **columns)


class GoodEnoughError(Exception):
    pass


def train(task: str, seed: int) -> tuple[TrainedPolicy, orlbook.Log]:
    rng, env, goal = np.random.default_rng(seed), Recorder(task), EXPERT[task] / 3
    env.reset(seed=seed)
    for action in rng.uniform(-1, 1, (RANDOM_STEPS, *env.action_space.shape)):
        env.reset()
        env.step(action)
    run = Run("sac", env.log(), seed=seed, action_bounds=(-1, 1), compile=True, **SETTINGS)

    def score(policy: TrainedPolicy, n_episodes: int) -> float:
        return float(rollout(task, policy, n_episodes, rng, sample=True).returns().mean())

    def check(policy: TrainedPolicy) -> None:
        value = score(policy, 2)
        print(f"{len(env.steps):,} steps: {value:.0f}", flush=True)
        if value >= 0.9 * goal and score(policy, TEST_EPISODES) >= goal:
            raise GoodEnoughError

    how = {"report_every": CHECK_EVERY, "callback": check, "progress": False}
    with suppress(GoodEnoughError):
        fine_tune(run, lambda: env, MOST_STEPS, rng, **how)
    return run.policies()[0], env.log()


def encoded(name: str, values: np.ndarray, step: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """[n, d] values as [size, d, n] bytes of their multiples of `step`."""
    counts = np.round(values / step)
    if np.abs(counts).max() >= 2 ** (8 * size - 1):
        return encoded(name, values, step, 2 * size)
    return {
        name: counts.astype(f"<i{size}")[..., None].view(np.uint8).T.copy(),
        f"{name}_step": step,
    }


def write(task: str, policy: TrainedPolicy, log: orlbook.Log, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        policy.save(scratch)
        saved = dict(np.load(Path(scratch, "policy.npz")))
    arrays = {name: saved[f"units/encoder/{name}"] for name in ("center", "scale")}
    for i in range(len(SETTINGS["hidden_sizes"]) + 1):
        arrays[f"weight_{i}"] = saved[f"head_0/actor.net.weights.{i}"][0]
        arrays[f"bias_{i}"] = saved[f"head_0/actor.net.biases.{i}"][0, 0]
    frames = np.insert(log.state.numpy(), log.last + 1, log.next_state[log.last], axis=0)
    reward = log.reward.numpy()[:, None]
    arrays |= encoded("frames", frames, frames.std(0) / 1024, 2)
    arrays |= encoded("reward", reward, reward.std(0) / 1024, 2)
    arrays |= encoded("action", log.action.numpy(), np.array(1 / 127), 1)
    arrays |= {"lengths": log.lengths.numpy(), "terminated": log.terminated[log.last].numpy()}
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / f"{task}.npz", format_version=1, **arrays)
    sums = {
        x.stem: hashlib.sha256(x.read_bytes()).hexdigest() for x in sorted(folder.glob("*.npz"))
    }
    (folder / "checksums.json").write_text(json.dumps(sums, indent=2) + "\n")


def write_logs(task: str, policy: TrainedPolicy, replay: orlbook.Log, folder: Path) -> None:
    rng = np.random.default_rng(0)
    length = rollout(task, policy, TEST_EPISODES, rng, sample=True).lengths.double().mean()
    folder.mkdir(parents=True, exist_ok=True)
    rollout(task, policy, int(MEDIUM_ROWS / length), rng, sample=True).save(folder / "medium.npz")
    replay.save(folder / "medium-replay.npz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=EXPERT)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", action="store_true")
    args = parser.parse_args()
    (write_logs if args.logs else write)(args.task, *train(args.task, args.seed), args.folder)
