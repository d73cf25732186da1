"""The workbook's own logs, collected from a seed and kept on disk."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from orlbook._utils.errors import InputError, check_positive, suggest
from orlbook._utils.files import cache_folder
from orlbook._utils.limits import check_size
from orlbook._utils.progress import stage
from orlbook.logs import Log, read_log
from orlbook.tasks.control.logging_policies import EPISODE_LENGTHS, check_task, logging_policy
from orlbook.tasks.control.rollouts import rollout
from orlbook.tasks.control.sac_loggers import checksum, replay_buffer

# Episodes are dealt to these policies in turn.
_KINDS = {
    "narrow": ("expert",),
    "medium": ("medium",),
    "mixed": ("expert", "random", "medium", "random"),
    "random": ("random",),
}
_SAC_KINDS = ("sac-medium", "sac-medium-replay")
_WAVE = 25
_FALL = 20  # about how many steps a hopper or a walker lasts under random actions
_COLUMNS = ("state", "action", "reward", "next_state", "terminated", "truncated")


@stage("collecting")
def dataset(task: str, kind: str, *, n_steps: int = 100_000, seed: int = 0) -> Log:
    """A log of a simulated task, in whole episodes of at least `n_steps` in all.

    These are not D4RL's data, and scores on them do not compare with D4RL's tables. They have no
    `behavior_prob`. Logs are cached in the folder that `ORLBOOK_CACHE` names, or else in the user's
    cache folder; it is safe to delete.

    Args:
        task: `Pendulum-v1`, with episodes of 200 steps, or `HalfCheetah-v5`, with episodes of 1000.
            SAC's kinds, and `random`, are for `HalfCheetah-v5`, `Hopper-v5` and `Walker2d-v5`.
        kind: `narrow` is the expert with little noise, `medium` the medium policy, `random` uniform
            actions, and `mixed` a quarter expert, a quarter medium and half random episodes.
            By D4RL's recipe, `sac-medium` is sampled from a half-trained SAC, and
            `sac-medium-replay` is all that it met while it learned, whatever `n_steps` and `seed`.
        n_steps: The least number of rows. It is rounded up to whole episodes.
        seed: Fixes the starts and the actions. It must not be negative.

    Returns:
        The log, on the CPU, with float32 states and with actions as the simulator clipped them.

    Raises:
        InputError: `task` or `kind` is unknown, `n_steps` is not positive or is above 100 million,
            or Gymnasium cannot make the simulator.
    """
    if kind not in (kinds := [*_KINDS, *_SAC_KINDS]):
        raise InputError(f"there is no kind of log {kind!r}. {suggest(kind, kinds)}")
    check_task(task, kind)
    check_positive(n_steps=n_steps)
    check_size("the log asked for", rows=n_steps)
    log = replay_buffer(task) if kind == "sac-medium-replay" else _cached(task, kind, n_steps, seed)
    return replace(log, source=f"the {kind} {task} log")


def _cached(task: str, kind: str, n_steps: int, seed: int) -> Log:
    dealt = kind in _KINDS and task in EPISODE_LENGTHS
    size = -(-n_steps // EPISODE_LENGTHS[task]) if dealt else n_steps
    path = cache_folder() / f"{task}-{kind}-{size}-{seed}-{_recipe_hash(task, kind)}.npz"
    try:
        return read_log(path)
    except InputError:
        rng = np.random.default_rng(seed)
    log = _dealt(task, _KINDS[kind], size, rng) if dealt else _sampled(task, kind, size, rng)
    # A cache that cannot be written costs only time.
    with suppress(OSError):
        log.save(path)
    return log


def _recipe_hash(task: str, kind: str) -> str:
    """Changes with anything that changes a log: this package's files, or the simulator."""
    packages = ("gymnasium",) if task == "Pendulum-v1" else ("gymnasium", "mujoco")
    digest = hashlib.sha256(" ".join(map(version, packages)).encode())
    code = "datasets.py", "logging_policies.py", "sac_loggers.py", "rollouts.py", "spaces.py"
    for name in *code, "half_cheetah.json":
        digest.update(files(__package__).joinpath(name).read_bytes())
    digest.update(checksum(task).encode() if kind in _SAC_KINDS else b"")
    return digest.hexdigest()[:12]


def _dealt(task: str, skills: tuple[str, ...], n_episodes: int, rng: np.random.Generator) -> Log:
    turns = [range(n_episodes)[i :: len(skills)] for i in range(len(skills))]
    parts = [
        rollout(task, logging_policy(task, skill), len(turn), rng, sample=True)
        for skill, turn in zip(skills, turns, strict=True)
        if turn
    ]
    return _joined(parts).select(np.concatenate(turns).argsort())


def _sampled(task: str, skill: str, n_steps: int, rng: np.random.Generator) -> Log:
    """The fewest episodes that make up `n_steps`. Their lengths are not known beforehand."""
    policy, parts = logging_policy(task, skill), list[Log]()
    while (lacking := n_steps - sum(part.n_steps for part in parts)) > 0:
        count = -(-lacking // _FALL) if skill == "random" else min(-(-lacking // 1000), _WAVE)
        parts.append(rollout(task, policy, count, rng, sample=True))
    log = _joined(parts)
    return log.select(log.first < n_steps)


def _joined(parts: list[Log]) -> Log:
    columns: dict[str, Any] = {x: torch.cat([getattr(log, x) for log in parts]) for x in _COLUMNS}
    for name in "state", "next_state":
        columns[name] = columns[name].float()
    lengths = torch.cat([torch.zeros(1, dtype=torch.long), *(log.lengths for log in parts)])
    return Log(offsets=lengths.cumsum(0), **columns)
