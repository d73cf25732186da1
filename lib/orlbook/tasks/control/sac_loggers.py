"""Half-trained SAC policies and their replay buffers, as `scripts/train_sac_loggers.py` left them.

Each task has one npz file. A buffer holds every episode's states, its last next state included,
and rewards as whole multiples of a step that is 1/1024 of their spread, and actions of 1/127.
"""

import hashlib
import io
import json
import math
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from orlbook._utils.errors import InputError
from orlbook._utils.sampling import normal
from orlbook.logs import Log
from orlbook.policies import ContinuousPolicy
from orlbook.policies.continuous import gaussian_log_density
from orlbook.tasks.collecting import episodes_log

TASKS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
_FOLDER = files(__package__).joinpath("sac")
_LOG_STD_RANGE = (-5.0, 2.0)


def checksum(task: str) -> str:
    """The SHA-256 that the task's file must have."""
    return str(json.loads(_FOLDER.joinpath("checksums.json").read_text())[task])


def _arrays(task: str) -> dict[str, np.ndarray]:
    contents = _FOLDER.joinpath(f"{task}.npz").read_bytes()
    if hashlib.sha256(contents).hexdigest() != checksum(task):
        raise InputError(f"the bundled data of {task} are damaged. Install orlbook again.")
    return dict(np.load(io.BytesIO(contents)))


class SACPolicy(ContinuousPolicy):
    """a = tanh(u), with u normal and its moments given by a ReLU network."""

    def __init__(self, task: str) -> None:
        arrays = _arrays(task)
        self._center, self._scale = (torch.tensor(arrays[x]) for x in ("center", "scale"))
        self._layers = [
            (torch.tensor(arrays[f"weight_{i}"]), torch.tensor(arrays[f"bias_{i}"]))
            for i in range(sum(name.startswith("weight_") for name in arrays))
        ]

    def mode(self, state: Tensor) -> Tensor:
        return self._moments(state)[0].tanh()

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        mean, log_std = self._moments(state)
        return (mean + log_std.exp() * normal(rng, mean)).tanh()

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        u = action.atanh()
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))
        log_prob = gaussian_log_density(u, *self._moments(state)) - log_slope.sum(-1)
        return log_prob.where((action.abs() < 1).all(-1), -torch.inf)

    def _moments(self, state: Tensor) -> tuple[Tensor, Tensor]:
        x = (state.double() - self._center.to(state.device)) / self._scale.to(state.device)
        for depth, (weight, bias) in enumerate(self._layers):
            x = torch.addmm(bias.to(x), x.relu() if depth else x, weight.to(x))
        mean, log_std = x.chunk(2, -1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)


def replay_buffer(task: str) -> Log:
    """Every step that the policy met while it learned."""
    arrays = _arrays(task)

    def decoded(name: str) -> Tensor:
        """Each row of the array is one byte of one column, which compresses well."""
        counts = np.ascontiguousarray(arrays[name].T).view(f"<i{len(arrays[name])}")[..., 0]
        return torch.tensor(counts * arrays[f"{name}_step"])

    frames, lengths = decoded("frames").float(), torch.tensor(arrays["lengths"])
    ends = lengths.cumsum(0)
    rows = torch.arange(int(ends[-1])) + torch.repeat_interleave(lengths)
    terminated = torch.zeros(len(rows), dtype=torch.bool)
    terminated[ends - 1] = torch.tensor(arrays["terminated"])
    columns = frames[rows], decoded("action"), decoded("reward")[:, 0], frames[rows + 1]
    return episodes_log(lengths, columns, terminated)
