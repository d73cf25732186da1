"""The policies that write the workbook's logs."""

import json
from functools import partial
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook._utils.sampling import uniform
from orlbook.policies import ContinuousPolicy, GaussianPolicy
from orlbook.tasks.control.sac_loggers import TASKS as SAC_TASKS, SACPolicy

# The tasks that have scripted policies, in which no episode ends early.
EPISODE_LENGTHS = {"Pendulum-v1": 200, "HalfCheetah-v5": 1000}
# The length of an action, and its bound.
_ACTIONS = {
    "Pendulum-v1": (1, 2.0),
    "HalfCheetah-v5": (6, 1.0),
    "Hopper-v5": (3, 1.0),
    "Walker2d-v5": (6, 1.0),
}
_SKILLS = ("expert", "medium", "random", "sac-medium")


def check_task(task: str, kind: str) -> None:
    """That the task has that kind of log, or of logging policy."""
    if task not in _ACTIONS:
        raise InputError(f"there are no logs of the task {task!r}. {suggest(task, _ACTIONS)}")
    by_sac = kind.startswith("sac-")
    if by_sac and task not in SAC_TASKS:
        raise InputError(f"SAC's logs are of {', '.join(SAC_TASKS)}, and not of {task}")
    if not by_sac and kind != "random" and task not in EPISODE_LENGTHS:
        raise InputError(f"{task} has only 'random', 'sac-medium' and 'sac-medium-replay' logs")


def logging_policy(task: str, skill: str) -> ContinuousPolicy:
    """One of the policies that write the logs of `dataset`.

    The Pendulum expert pumps energy into the swing and then balances; the medium policy pumps, with
    a shaky hand, and never balances. The HalfCheetah policies are linear, from two stages of one
    run of `scripts/train_logging_policies.py`. Those four add Gaussian noise when sampled.

    Args:
        task: `Pendulum-v1` or `HalfCheetah-v5`; for the last two skills, any task of such a log.
        skill: `expert`, `medium`, or `random` for actions that are uniform within the task's
            bounds; or `sac-medium`, a SAC that was stopped at a third of an expert's return.

    Returns:
        A policy over the task's states. That noise has a standard deviation of 0.5 for the medium
        Pendulum policy and 0.05 for the others, and can carry an action out of bounds.

    Raises:
        InputError: `task` or `skill` is unknown.
    """
    if skill not in _SKILLS:
        raise InputError(f"there is no logging policy {skill!r}. {suggest(skill, _SKILLS)}")
    check_task(task, skill)
    if skill == "sac-medium":
        return SACPolicy(task)
    if skill == "random":
        return _Uniform(*_ACTIONS[task])
    if task == "Pendulum-v1":
        expert = skill == "expert"
        return GaussianPolicy(partial(_swing_up, balance=expert), 0.05 if expert else 0.5)
    stored = json.loads(files(__package__).joinpath("half_cheetah.json").read_text())[skill]
    weight, bias = (torch.tensor(stored[name], dtype=torch.float64) for name in ("weight", "bias"))
    return GaussianPolicy(lambda state: state @ weight.T.to(state) + bias.to(state), 0.05)


def _swing_up(state: Tensor, *, balance: bool) -> Tensor:
    """The angle obeys theta'' = 15 sin(theta) + 3 u, so torque changes the energy at 3 u theta'."""
    cos, sin, speed = state.unbind(-1)
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    torque = missing_energy * speed
    if balance:
        torque = torch.where(cos > 0.9, -10 * torch.atan2(sin, cos) - 2 * speed, torque)
    return torque.clamp(-2, 2)


class _Uniform(ContinuousPolicy):
    def __init__(self, size: int, bound: float) -> None:
        self._size, self._bound = size, bound

    def mode(self, state: Tensor) -> Tensor:
        return state.new_zeros(len(state), self._size)

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        return self._bound * (2 * uniform(rng, self.mode(state)) - 1)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return ((action.abs() <= self._bound).to(action) / (2 * self._bound)).log().sum(-1)
