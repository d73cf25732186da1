"""Running policies in Gymnasium environments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from orlbook._errors import InputError, check_positive
from orlbook.logs import Log
from orlbook.policies import Policy

Simulator = str | Callable[[], Any]
_SIDE_BY_SIDE = 25


class _Step(NamedTuple):
    state: Any
    action: Any
    reward: float
    next_state: Any
    terminated: bool
    truncated: bool


def rollout(
    simulator: Simulator,
    policy: Policy,
    n_episodes: int,
    rng: np.random.Generator,
    *,
    sample: bool = False,
    max_steps: int = 10_000,
) -> Log:
    """Run whole episodes, several side by side so that the policy is called once for them all.

    Continuous actions are clipped to the environment's bounds, and logged as clipped. Generators in
    the same state give the same starts, whatever the policy, which sharpens comparisons.

    Args:
        simulator: A Gymnasium id, or a function that makes an environment.
        sample: Draw actions from the policy. By default it takes its mode, as `act` does.
        max_steps: Truncates episodes that the environment has not ended by then.
    """
    check_positive(n_episodes=n_episodes, max_steps=max_steps)
    seeds = rng.integers(2**31, size=n_episodes).tolist()
    envs = [make(simulator) for _ in range(min(n_episodes, _SIDE_BY_SIDE))]
    episodes: list[list[_Step]] = [[] for _ in seeds]
    for first in range(0, n_episodes, len(envs)):
        wave = zip(envs, seeds[first:], episodes[first:], strict=False)
        live = [(env, env.reset(seed=seed)[0], steps) for env, seed, steps in wave]
        while live:
            states = np.array([state for _, state, _ in live])
            actions = _clipped(policy.act(states, sample=sample, seed=rng), envs[0])
            for (env, _, steps), state, action in zip(live, states, actions, strict=True):
                steps.append(_step(env, state, action, cut=len(steps) + 1 == max_steps))
            live = [(env, s[-1].next_state, s) for env, _, s in live if not _ends(s[-1])]
    for env in envs:
        env.close()
    return _as_log([step for steps in episodes for step in steps], simulator)


class Stream:
    """One environment that goes on from where it was left, for learning online."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self._simulator, self._env, self._rng = simulator, make(simulator), rng
        self._state = self._env.reset(seed=int(rng.integers(2**31)))[0]

    def take(self, policy: Policy, n_steps: int) -> Log:
        """The next `n_steps` steps, with sampled actions. The last is marked as truncated."""
        steps = []
        for t in range(n_steps):
            states = np.array([self._state])
            (action,) = _clipped(policy.act(states, sample=True, seed=self._rng), self._env)
            step = _step(self._env, states[0], action)
            self._state = self._env.reset()[0] if _ends(step) else step.next_state
            steps.append(step._replace(truncated=not step.terminated) if t + 1 == n_steps else step)
        return _as_log(steps, self._simulator)


def make(simulator: Simulator) -> Any:
    if not isinstance(simulator, str):
        return simulator()
    import gymnasium

    try:
        if "mujoco" in str(gymnasium.spec(simulator).entry_point):
            return _make_quietly(simulator)
        return gymnasium.make(simulator, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {simulator!r}: {error}") from error


def _make_quietly(simulator: str) -> Any:
    """MuJoCo finds Gymnasium's model files dated, and says so in a file in the current folder."""
    import gymnasium
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        return gymnasium.make(simulator, disable_env_checker=True)
    finally:
        mujoco.set_mju_user_warning(handler)


def _clipped(actions: np.ndarray, env: Any) -> np.ndarray:
    space = env.action_space
    if actions.shape[1:] != space.shape:
        raise InputError(
            f"the policy's actions have the shape {list(actions.shape[1:])}, but the simulator "
            f"takes {space}"
        )
    return actions.clip(space.low, space.high).astype(space.dtype) if space.shape else actions


def _step(env: Any, state: Any, action: Any, *, cut: bool = False) -> _Step:
    next_state, reward, terminated, truncated, _ = env.step(action)
    truncated = (truncated or cut) and not terminated
    return _Step(
        state, action, float(reward), np.array(next_state), bool(terminated), bool(truncated)
    )


def _ends(step: _Step) -> bool:
    return step.terminated or step.truncated


def _as_log(steps: Sequence[_Step], simulator: Simulator) -> Log:
    columns: dict[str, Any] = {
        name: torch.from_numpy(np.array(values))
        for name, values in zip(_Step._fields, zip(*steps, strict=True), strict=True)
    }
    ends = (columns["terminated"] | columns["truncated"]).nonzero()[:, 0] + 1
    name = simulator if isinstance(simulator, str) else "the simulator"
    return Log(offsets=torch.cat([ends.new_zeros(1), ends]), source=f"the log of {name}", **columns)
