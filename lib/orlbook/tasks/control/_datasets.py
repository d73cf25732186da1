"""The workbook's own logs, collected from a seed and kept on disk."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from orlbook._errors import InputError, check_positive, suggest
from orlbook._files import cache_folder
from orlbook._limits import check_size
from orlbook.logs import Log, read_log
from orlbook.tasks.control._logging_policies import find_task, logging_policy
from orlbook.tasks.control._rollouts import rollout

# Episodes are dealt to these policies in turn.
_KINDS = {
    "narrow": ("expert",),
    "medium": ("medium",),
    "mixed": ("expert", "random", "medium", "random"),
    "random": ("random",),
}
_COLUMNS = ("state", "action", "reward", "next_state", "terminated", "truncated")


def dataset(task: str, kind: str, *, n_steps: int = 100_000, seed: int = 0) -> Log:
    """A log of `Pendulum-v1` or `HalfCheetah-v5`, in whole episodes of at least `n_steps` in all.

    These are not D4RL's data, and scores on them do not compare with D4RL's tables. They have no
    `behavior_prob`, because a clipped action has no density. Logs are cached in the folder that
    `ORLBOOK_CACHE` names, or else in the user's cache folder; it is safe to delete.

    Args:
        task: `Pendulum-v1`, with episodes of 200 steps, or `HalfCheetah-v5`, with episodes of 1000.
        kind: `narrow` is the expert with little noise, `medium` the medium policy, `random` uniform
            actions, and `mixed` a quarter expert, a quarter medium and half random episodes.
        n_steps: The least number of rows. It is rounded up to whole episodes.
        seed: Fixes the starts and the actions. It must not be negative.

    Returns:
        The log, on the CPU, with float32 states and with actions as the simulator clipped them.

    Raises:
        InputError: `task` or `kind` is unknown, `n_steps` is not positive or is above 100 million,
            or Gymnasium cannot make the simulator.
    """
    if kind not in _KINDS:
        raise InputError(f"there is no kind of log {kind!r}. {suggest(kind, _KINDS)}")
    check_positive(n_steps=n_steps)
    check_size("the log asked for", rows=n_steps)
    n_episodes = -(-n_steps // find_task(task).episode_length)
    path = cache_folder() / f"{task}-{kind}-{n_episodes}-{seed}-{_recipe_hash(task)}.npz"
    try:
        log = read_log(path)
    except InputError:
        log = _collect(task, _KINDS[kind], n_episodes, np.random.default_rng(seed))
        # A cache that cannot be written costs only time.
        with suppress(OSError):
            log.save(path)
    return replace(log, source=f"the {kind} {task} log")


def _recipe_hash(task: str) -> str:
    """Changes with anything that changes a log: this package's files, or the simulator."""
    packages = ("gymnasium", "mujoco") if task == "HalfCheetah-v5" else ("gymnasium",)
    digest = hashlib.sha256(" ".join(map(version, packages)).encode())
    code = "_datasets.py", "_logging_policies.py", "_rollouts.py", "_spaces.py"
    for name in *code, "half_cheetah.json":
        digest.update(files(__package__).joinpath(name).read_bytes())
    return digest.hexdigest()[:12]


def _collect(task: str, skills: tuple[str, ...], n_episodes: int, rng: np.random.Generator) -> Log:
    turns = [range(n_episodes)[i :: len(skills)] for i in range(len(skills))]
    parts = [
        rollout(task, logging_policy(task, skill), len(turn), rng, sample=True)
        for skill, turn in zip(skills, turns, strict=True)
        if turn
    ]
    columns: dict[str, Any] = {x: torch.cat([getattr(log, x) for log in parts]) for x in _COLUMNS}
    for name in "state", "next_state":
        columns[name] = columns[name].float()
    lengths = torch.cat([torch.zeros(1, dtype=torch.long), *(log.lengths for log in parts)])
    return Log(offsets=lengths.cumsum(0), **columns).select(np.concatenate(turns).argsort())
