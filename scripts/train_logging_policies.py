"""Train the linear HalfCheetah policies that write the workbook's logs.

    python scripts/train_logging_policies.py lib/orlbook/tasks/control/half_cheetah.json

The method is augmented random search (Mania, Guy and Recht, 2018), with two changes that make the
gait steady: a rollout that tips over ends there with a penalty, and the step size falls linearly.
Every checkpoint is scored on whole episodes with the action noise used for logging. The expert is
the checkpoint with the best worst episode; the medium policy is the one whose episodes all lie
closest to half the expert's mean. It takes about six minutes on one core.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

SEED, ITERATIONS, CHECK_EVERY = 0, 360, 12
DIRECTIONS, ELITE, EXPLORATION, STEP_SIZE, ROLLOUT = 16, 8, 0.025, 0.02, 500
MAX_PITCH, FALL_PENALTY = 0.9, 500.0
ACTION_NOISE, TEST_EPISODES = 0.05, 20


@dataclass(frozen=True)
class Checkpoint:
    weight: np.ndarray
    bias: np.ndarray
    returns: np.ndarray


def rollout(
    env: Any, weight: np.ndarray, bias: np.ndarray, seed: int, *, steps: int, may_fall: bool
) -> tuple[float, np.ndarray]:
    """Return and visited states of one episode. Stepping MuJoCo directly saves a third."""
    state, _ = env.reset(seed=seed)
    offsets = bias + ACTION_NOISE * np.random.default_rng(seed).normal(size=(steps, 6))
    start, total, states = env.data.qpos[0], 0.0, []
    for offset in offsets:
        states.append(state)
        env.data.ctrl[:] = action = (weight @ state + offset).clip(-1, 1)
        mujoco.mj_step(env.model, env.data, env.frame_skip)
        state = np.concatenate([env.data.qpos[1:], env.data.qvel])
        total -= 0.1 * action @ action
        if not may_fall and abs(state[1]) > MAX_PITCH:
            total -= FALL_PENALTY
            break
    return total + (env.data.qpos[0] - start) / env.dt, np.array(states)


def search(rng: np.random.Generator) -> Iterator[Checkpoint]:
    env = gymnasium.make("HalfCheetah-v5").unwrapped
    theta, mean, std = np.zeros((6, 17)), np.zeros(17), np.ones(17)
    count, total, squares = 0, np.zeros(17), np.zeros(17)
    for iteration in range(1, ITERATIONS + 1):
        directions = rng.normal(size=(DIRECTIONS, *theta.shape))
        seeds, scores = rng.integers(2**31, size=DIRECTIONS).tolist(), np.zeros((DIRECTIONS, 2))
        for i, side in np.ndindex(scores.shape):
            weight = (theta + (1 - 2 * side) * EXPLORATION * directions[i]) / std
            scores[i, side], states = rollout(
                env, weight, -weight @ mean, seeds[i], steps=ROLLOUT, may_fall=False
            )
            count += len(states)
            total, squares = total + states.sum(0), squares + (states**2).sum(0)
        elite = np.argsort(-scores.max(1))[:ELITE]
        gains = (scores[elite, 0] - scores[elite, 1]) / scores[elite].std()
        step_size = STEP_SIZE * (1 - 0.9 * iteration / ITERATIONS)
        theta = theta + step_size * np.tensordot(gains, directions[elite], 1) / ELITE
        mean = total / count
        std = np.sqrt(squares / count - mean**2)
        if iteration % CHECK_EVERY == 0:
            weight, bias = theta / std, -(theta / std) @ mean
            seeds = rng.integers(2**31, size=TEST_EPISODES).tolist()
            returns = np.array(
                [rollout(env, weight, bias, seed, steps=1000, may_fall=True)[0] for seed in seeds]
            )
            print(f"iteration {iteration}: mean {returns.mean():.0f}, worst {returns.min():.0f}")
            yield Checkpoint(weight, bias, returns)


def main(path: str) -> None:
    checkpoints = list(search(np.random.default_rng(SEED)))
    expert = max(checkpoints, key=lambda c: c.returns.min())
    medium = min(checkpoints, key=lambda c: np.abs(c.returns - expert.returns.mean() / 2).max())
    policies = {
        name: {"weight": chosen.weight.tolist(), "bias": chosen.bias.tolist()}
        for name, chosen in (("expert", expert), ("medium", medium))
    }
    Path(path).write_text(json.dumps(policies, indent=1) + "\n")
    print(f"expert {expert.returns.mean():.0f}, medium {medium.returns.mean():.0f}")


if __name__ == "__main__":
    main(sys.argv[1])
