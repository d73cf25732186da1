"""A learner's work in progress: its steps, its reports, and the check of its critic."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.fitting.compiled.programs import Compile, check_compile
from orlbook.fitting.networks import use_bfloat16
from orlbook.fitting.trainer import Trainer
from orlbook.fitting.wild_cells import check_no_wild_reward
from orlbook.learners.base import BaseLearner, Learner
from orlbook.learners.constraints import Multiplier
from orlbook.learners.divergence import Divergence, DivergenceWarning
from orlbook.learners.networks.critics import ContinuousCritic, DiscreteCritic

_CHECK_EVERY, _PROBE_ROWS = 500, 1024
# How far a mean value may stray for being an approximation: half the range's width, and at least
# this many spreads of the reward.
_LEAST_SLACK = 3.0


@dataclass(frozen=True)
class Mode:
    """How gradient steps are computed. `Run` describes the options."""

    precision: str = "float32"
    compile: Compile = "auto"

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16"):
            raise InputError(f"precision must be 'float32' or 'bfloat16', got {self.precision!r}")
        check_compile(self.compile)


class Training:
    """What a `Run` drives. A `DirectLearner` has no losses, and its work ends at its first report.

    Attributes:
        divergences: For each seed whose critic has left its range, the first time that it did.
    """

    def __init__(self, learner: BaseLearner, mode: Mode) -> None:
        self._learner, self.trainer = learner, _trainer(learner, mode)
        self._losses: dict[str, tuple[Any, int]] = {}  # since the last report: sums and counts
        self.divergences: dict[int, Divergence] = {}

    @property
    def step(self) -> int:
        return self.trainer.step

    def prepare(self, *, progress: bool) -> None:
        if not isinstance(learner := self._learner, Learner):
            learner.heads(0)
            return
        if learner.scales_rewards and not self.step:
            check_no_wild_reward(learner.replay.log)
        learner.before_training(progress=progress)

    def take(self, steps: int, reached: Callable[[int], None] | None = None) -> None:
        for name, mean in self.trainer.run(steps, reached).items():
            total, count = self._losses.get(name, (0, 0))
            self._losses[name] = total + steps * mean.double(), count + steps

    def until_each_report(
        self, steps: int, every: int, reached: Callable[[int], None]
    ) -> Iterator[None]:
        """Work on, and pause wherever a report is due."""
        if not self._learner.takes_steps:
            yield
            return
        end = self.step + steps
        while self.step < end:
            to_pause = min(end - self.step, *(n - self.step % n for n in (every, _CHECK_EVERY)))
            self.take(to_pause, reached)
            if self.step == end or self.step % every == 0:
                yield
            else:
                self._checked_values()

    @torch.no_grad()
    def columns(self) -> dict[str, list[float]]:
        """A report on the work since the last one, with a number for each seed in each column."""
        learner, losses, self._losses = self._learner, self._losses, {}
        if not all(x.isfinite().all() for x in getattr(learner, "actor", learner).parameters()):
            raise FloatingPointError(
                f"the policy's weights stopped being finite by step {self.step}. "
                "Lower the learning rate, or look for extreme values in the log."
            )
        found = {f"{name}_loss": total / count for name, (total, count) in losses.items()}
        for name, part in learner.named_children():
            if isinstance(part, Multiplier):
                found.pop(f"{name}_loss", None)
                found |= {f"{name}_weight": part.weight, f"{name}_violation": part.violation}
        found |= self._checked_values() | learner.statistics()
        return {name: x.tolist() for name, x in found.items()}

    @torch.no_grad()
    def _checked_values(self) -> dict[str, Tensor]:
        """Seeds that are out of range, by more than the learner's own terms explain, are marked."""
        if not isinstance(learner := self._learner, Learner):
            return {}
        values, replay = _mean_values(learner), learner.replay
        low, high = replay.value_range
        slack = max((high - low) / 2, _LEAST_SLACK * replay.usual_error)
        slack += learner.reward_shaping() * replay.scale * replay.mean_horizon
        for means in reversed(values.values()):
            for member, value in enumerate(means.tolist()):
                if member not in self.divergences and not low - slack <= value <= high + slack:
                    self.divergences[member] = Divergence(self.step, value, low, high)
                    self._warn(learner, member, several=len(means) > 1)
        return values

    def _warn(self, learner: Learner, member: int, *, several: bool) -> None:
        steps = ["turn layer_norm on"] * (not learner.settings.layer_norm)
        warnings.warn(
            f"{learner.name}{f' (member {member})' * several} has diverged: "
            f"{self.divergences[member]}. The run goes on, and its policy is marked. "
            f"Train again, and {', or '.join([*steps, learner.remedy, 'lower gamma'])}.",
            DivergenceWarning,
            stacklevel=2,
        )


def _trainer(learner: BaseLearner, mode: Mode) -> Trainer:
    if not isinstance(learner, Learner):
        if mode.precision != "float32" or mode.compile is True:
            raise InputError(f"compile and precision are for networks, not for {learner.name}")
        return Trainer([], lambda: None)
    learner.replay.add_fields(learner.extra_fields)
    if mode.precision == "bfloat16":
        use_bfloat16(learner)
    targets = [
        (network, learner.get_submodule(name.removeprefix("target_")))
        for name, network in learner.named_children()
        if name.startswith("target_")
    ]
    if not (objectives := learner.objectives()):
        raise InputError(f"{learner.name} trains nothing: give it `objectives`, or set `trains`")
    how: dict[str, Any] = {"targets": targets, "polyak": learner.settings.polyak}
    how["targets_every"] = learner.targets_every
    return Trainer(objectives, learner.sample, compile=mode.compile, model=learner, **how)


def _mean_values(learner: Learner) -> dict[str, Tensor]:
    """[M] means of the critic, at the logged actions and at the policy's, in the log's units."""
    critic, replay = getattr(learner, "critic", None), learner.replay
    if not isinstance(critic, DiscreteCritic | ContinuousCritic):
        return {}
    probe = replay.spread(_PROBE_ROWS)
    if (own := learner.deployed_action(probe.state)) is None:
        return {}
    return {
        name: replay.offset + replay.scale * critic(probe.state, a).amin(0).double().mean(-1)
        for name, a in (("q_logged", probe.action), ("q_policy", own))
    }
