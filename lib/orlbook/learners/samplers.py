"""How a batch is drawn from the replay: one step, n steps, or a history."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from orlbook._utils.errors import whole_number
from orlbook.fitting.noise import Noise
from orlbook.learners.replay import Batch, Replay

Sampler = Callable[[Replay, int, Noise], Batch]


@dataclass(frozen=True, eq=False)
class Transitions:
    """A sampler of single steps, uniform and with replacement.

    Attributes:
        among: The rows of the replay to draw from. By default, all of them.
    """

    among: Tensor | None = None

    def __call__(self, replay: Replay, size: int, noise: Noise) -> Batch:
        return replay.fetch(replay.draw(size, noise, among=self.among))


@dataclass(frozen=True)
class NSteps:
    """A sampler of up to n logged steps from a uniform row, folded into one transition.

    Its reward is sum_j gamma^j r_{t+j}, its next state is where the steps end, and its discount is
    gamma to their number, or zero if the episode terminated. The field `first_step` is the `Batch`
    of the first steps alone.

    Attributes:
        length: n. The end of an episode cuts it short.
    """

    length: int

    def __post_init__(self) -> None:
        whole_number("length", self.length)

    def __call__(self, replay: Replay, size: int, noise: Noise) -> Batch:
        def last_row(rows: Tensor) -> Tensor:
            return torch.minimum(rows + self.length - 1, replay.last_of(rows))

        def total_reward(rows: Tensor) -> Tensor:
            steps = torch.arange(self.length, device=rows.device)
            ahead, last = rows[..., None] + steps, last_row(rows)[..., None]
            rewards = replay.rewards(torch.minimum(ahead, last))
            return (replay.gamma**steps * rewards * (ahead <= last)).sum(-1)

        start = replay.draw(size, noise)
        first, final = replay.fetch(start), replay.fetch(start.then(last_row))
        return replace(
            first,
            reward=start.then(total_reward, dtype=torch.float32).value,
            next_state=final.next_state,
            discount=replay.gamma ** (final.rows - first.rows) * final.discount,
            extra={**first.extra, "first_step": first},
        )


@dataclass(frozen=True)
class Histories:
    """A sampler of the K steps that lead up to a uniform row. Each field is [M, B // K, K, ...].

    Before an episode's start its first row is repeated. There the field `real` is false, and
    `weight` is zero.

    Attributes:
        length: K.
    """

    length: int

    def __post_init__(self) -> None:
        whole_number("length", self.length)

    def __call__(self, replay: Replay, size: int, noise: Noise) -> Batch:
        def rows_and_start(ends: Tensor) -> tuple[Tensor, Tensor]:
            back = torch.arange(self.length - 1, -1, -1, device=ends.device)
            return ends[..., None] - back, replay.first_of(ends)[..., None]

        ends = replay.draw(max(size // self.length, 1), noise)
        batch = replay.fetch(ends.then(lambda x: torch.maximum(*rows_and_start(x)), self.length))
        flags = ends.then(lambda x: torch.ge(*rows_and_start(x)), self.length, dtype=torch.bool)
        weight = flags.value * batch.extra.get("weight", 1.0)
        return replace(batch, extra={**batch.extra, "real": flags.value, "weight": weight})
