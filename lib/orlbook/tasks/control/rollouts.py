"""Running policies in Gymnasium environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from orlbook._utils.errors import InputError, check_positive
from orlbook._utils.progress import stage
from orlbook.logs import Log, Space
from orlbook.policies import Policy
from orlbook.policies.episode import Episode
from orlbook.tasks.control.spaces import Flat

Simulator = str | Callable[[], Any]
_SIDE_BY_SIDE = 25


class _Step(NamedTuple):
    state: Any
    action: Any
    reward: float
    next_state: Any
    terminated: bool
    truncated: bool

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


class _Env:
    """An environment whose states and actions are flat, as a policy's are."""

    def __init__(self, simulator: Simulator) -> None:
        self.inner = make(simulator)
        self._name = simulator if isinstance(simulator, str) else "the simulator"
        self._states = Flat(getattr(self.inner, "observation_space", None))
        self._actions = Flat(self.inner.action_space)

    def reset(self, **options: Any) -> np.ndarray:
        return self._states.row(self.inner.reset(**options)[0])

    def flat(self, policy: Policy, actions: np.ndarray) -> np.ndarray:
        space = getattr(policy, "action_space", None)
        return self._actions.rows(actions, space.names if isinstance(space, Space) else ())

    def step(self, state: Any, action: Any, *, cut: bool = False) -> _Step:
        seen, reward, terminated, truncated, _ = self.inner.step(self._actions.value(action))
        truncated = (truncated or cut) and not terminated
        next_state = self._states.row(seen)
        return _Step(state, action, float(reward), next_state, bool(terminated), bool(truncated))

    def log(self, steps: Sequence[_Step]) -> Log:
        arrays = dict(zip(_Step._fields, map(np.array, zip(*steps, strict=True)), strict=True))
        columns = self._actions.logged_actions(arrays.pop("action"))
        columns |= {x: self._states.logged_states(arrays.pop(x)) for x in ("state", "next_state")}
        columns |= {name: torch.from_numpy(values) for name, values in arrays.items()}
        ends = (columns["terminated"] | columns["truncated"]).nonzero()[:, 0] + 1
        offsets = torch.cat([ends.new_zeros(1), ends])
        return Log(offsets=offsets, source=f"the log of {self._name}", **columns)


@stage("simulating")
def rollout(
    simulator: Simulator,
    policy: Policy,
    n_episodes: int,
    rng: np.random.Generator,
    *,
    sample: bool = False,
    max_steps: int = 10_000,
    target_return: float | None = None,
) -> Log:
    """Run whole episodes, several side by side so that the policy is called once for them all.

    Continuous actions are clipped to the environment's bounds, and logged as clipped. Generators in
    the same state give the same starts, whatever the policy, which sharpens comparisons.

    Tuple, Dict, MultiDiscrete and MultiBinary observations reach the policy, and the log, as one
    vector. For such actions the policy gives [n, k] values, one for each part, with a Dict's keys
    in sorted order unless the policy knows them by name.

    Args:
        simulator: A Gymnasium id, or a function that makes an environment.
        policy: Chooses the actions.
        n_episodes: How many to run.
        rng: Draws the episodes' seeds, and the actions if they are sampled.
        sample: Draw actions from the policy. By default it takes its mode, as `act` does.
        max_steps: Truncates episodes that the environment has not ended by then.
        target_return: For `dt`, as in `Policy.start_episode`.

    Returns:
        The episodes, without action probabilities.

    Raises:
        InputError: If the simulator cannot be made, its spaces hold more than numbers, or the
            policy's actions do not fit it.
    """
    check_positive(n_episodes=n_episodes, max_steps=max_steps)
    seeds = rng.integers(2**31, size=n_episodes).tolist()
    envs = [_Env(simulator) for _ in range(min(n_episodes, _SIDE_BY_SIDE))]
    episodes: list[list[_Step]] = [[] for _ in seeds]
    asked = {} if target_return is None else {"target_return": target_return}
    for first in range(0, n_episodes, len(envs)):
        wave = zip(envs, seeds[first:], episodes[first:], strict=False)
        live = [(env, env.reset(seed=seed), steps) for env, seed, steps in wave]
        remembers = getattr(policy, "needs_history", False)
        actor = policy.start_episode(**asked) if remembers or asked else Episode(policy.act)
        while live:
            states = np.array([state for _, state, _ in live])
            actions = envs[0].flat(policy, actor.act(states, sample=sample, seed=rng))
            for (env, _, steps), state, action in zip(live, states, actions, strict=True):
                steps.append(env.step(state, action, cut=len(steps) + 1 == max_steps))
            latest = [steps[-1] for *_, steps in live]
            actor.observe([x.reward for x in latest], done=[x.ends for x in latest])
            live = [(env, s[-1].next_state, s) for env, _, s in live if not s[-1].ends]
    for env in envs:
        env.inner.close()
    return envs[0].log([step for steps in episodes for step in steps])


class Stream:
    """One environment that goes on from where it was left, for learning online."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self._env, self._rng = _Env(simulator), rng
        self._state = self._env.reset(seed=int(rng.integers(2**31)))

    def take(
        self, policy: Policy, n_steps: int, shaken: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Log:
        """Go on, with sampled actions. The last step is truncated, unless it terminated."""
        steps = []
        for t in range(n_steps):
            states = np.array([self._state])
            chosen = shaken(policy.act(states, sample=True, seed=self._rng))
            (action,) = self._env.flat(policy, chosen)
            step = self._env.step(states[0], action)
            self._state = self._env.reset() if step.ends else step.next_state
            steps.append(step._replace(truncated=not step.terminated) if t + 1 == n_steps else step)
        return self._env.log(steps)


def make(simulator: Simulator, **options: Any) -> Any:
    """An environment, not yet reset. An id may be `module:Id`, and takes Gymnasium's `options`."""
    if not isinstance(simulator, str):
        return simulator()
    import gymnasium

    try:
        with _quiet_mujoco():
            return gymnasium.make(simulator, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {simulator!r}: {error}") from error


@contextmanager
def _quiet_mujoco() -> Iterator[None]:
    """MuJoCo finds Gymnasium's model files dated, and says so in a file in the current folder."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
