"""A learner as networks and losses, and the gradient descent that trains one."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_network
from orlbook._utils.progress import progress_bar
from orlbook.fitting.compiled.trainer import CompiledTrainer
from orlbook.fitting.cuda_graphs import GraphTrainer
from orlbook.fitting.networks import use_bfloat16
from orlbook.fitting.rewards import check_no_wild_reward
from orlbook.fitting.trainer import Objective, Trainer
from orlbook.learners.base import BaseLearner, Mode, Training, Workshop
from orlbook.learners.constraints import Multiplier
from orlbook.learners.divergence import Divergence, DivergenceWarning
from orlbook.learners.networks.actors import Actor
from orlbook.learners.networks.critics import ContinuousCritic, DiscreteCritic
from orlbook.learners.networks.heads import ActorHead, Head
from orlbook.learners.replay import Batch
from orlbook.learners.samplers import Sampler, Transitions
from orlbook.learners.settings import Settings
from orlbook.logs import Log

_CHECK_EVERY, _PROBE_ROWS = 500, 1024
# How far a mean value may stray for being an approximation: half the range's width, and at least
# this many spreads of the reward.
_LEAST_SLACK = 3.0


class Learner(BaseLearner):
    """Networks and losses. Subclass it, and pass the class to `orlbook.train` or to `Run`.

    The constructor makes the networks, as attributes. Each loss maps a `Batch` to [M, B] values,
    one for each seed and row. An attribute `target_NAME` is a target network, and trails NAME.

    Args:
        settings: An instance of `settings_type`, which is a subclass of `Settings`.
        workshop: What the networks are made with.

    Attributes:
        sampler: Draws the batches: `Transitions()` by default, `NSteps(n)` or `Histories(k)`.
        looks_ahead: True gives batches the field `next_action`: the logged one, or NaN after an
            episode's last row.
        scales_rewards: False if no loss depends on a reward's size, so that a wild one is harmless.
        remedy: What a `DivergenceWarning` advises.
        actor: From `workshop.actor`. It becomes the trained policy, unless `heads` says otherwise.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    bootstraps, takes_steps = True, True
    looks_ahead: ClassVar[bool] = False
    scales_rewards: ClassVar[bool] = True
    remedy: ClassVar[str] = "keep the policy nearer the log"
    sampler: Sampler = Transitions()
    actor: Actor

    def __init__(self, settings: Any, workshop: Workshop) -> None:
        super().__init__(settings, workshop)
        sizes = (workshop.n_inputs, *settings.hidden_sizes, workshop.n_actions)
        check_network(sizes, members=2 * workshop.members, rows=settings.batch_size)

    @abstractmethod
    def objectives(self) -> list[Objective]:
        """What is trained.

        Returns:
            The losses, in the order in which a step descends them.
        """

    def objective(self, name: str, loss: Callable[[Batch], Tensor], *, every: int = 1) -> Objective:
        """One entry of `objectives`.

        Args:
            name: The attribute whose parameters it trains. No others move.
            loss: From a batch to [M, B] values, which `Batch.mean` averages; or to [M] values.
            every: It is descended once in this many steps.

        Returns:
            The objective, at the settings' learning rate.
        """
        parameters = list(self.get_submodule(name).parameters())
        averaged = partial(_averaged, name, loss)
        return Objective(name, averaged, parameters, self.settings.learning_rate, every)

    def extra_fields(self, log: Log) -> dict[str, Any]:
        """What batches hold beside their transitions.

        Args:
            log: The run's own, or one that fine-tuning adds.

        Returns:
            Tensors or arrays by name, with an entry for each row of the log. One called `weight`
            weights the rows in every loss that gives a value for each.
        """
        if not self.looks_ahead:
            return {}
        ahead = self.replay.actions_of(log).roll(-1, 0).float()
        return {"next_action": ahead.index_fill(0, log.last.to(ahead.device), torch.nan)}

    def before_training(self, *, progress: bool) -> None:
        """Called whenever training starts or goes on. The model-based learners fit their model.

        Args:
            progress: Whether to show a bar.
        """

    def sample(self) -> Batch:
        """What one step trains on.

        Returns:
            By default, `batch_size` rows from `sampler`.
        """
        return self.sampler(self.replay, self.settings.batch_size, self.noise)

    def heads(self, member: int) -> list[Head]:
        """What is deployed.

        Args:
            member: Which seed's, from 0.

        Returns:
            The parts of its policy as they now stand. By default, the actor.
        """
        weights = {name: x[member : member + 1] for name, x in self.actor.state_dict().items()}
        return [ActorHead.of(weights, self.actor.family, layer_norm=self.actor.net.layer_norm)]

    def deployed_action(self, state: Tensor) -> Tensor | None:
        """The actions at which the curves take `q_policy`.

        Args:
            state: [M, B, d].

        Returns:
            By default the actor's mode, or None if there is no actor.
        """
        actor = getattr(self, "actor", None)
        return actor(state).mode if isinstance(actor, Actor) else None

    def reward_shaping(self) -> float:
        """What the check for divergence allows for.

        Returns:
            About how much the learner adds to each reward, or takes off, in the critic's units.
        """
        return 0.0

    def start_training(self, mode: Mode) -> Training:
        """For a `Run` to call.

        Args:
            mode: How steps are computed.

        Returns:
            Descent on `objectives`, at step 0.
        """
        self.replay.add_fields(self.extra_fields)
        return Descent(self, mode)


def _averaged(name: str, loss: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
    values, rows = loss(batch), batch.rows.shape
    if values.shape not in (rows, rows[:1]):
        raise InputError(
            f"the {name} loss must give a value for each seed and row, {list(rows)}, or for each "
            f"seed, {list(rows[:1])}. It gave {list(values.shape)}."
        )
    return batch.mean(values) if values.shape == rows else values


class Descent:
    """The `Training` of a `Learner`. It holds the critic against the range of the log's returns."""

    def __init__(self, learner: Learner, mode: Mode) -> None:
        self._learner, self._trainer = learner, _trainer(learner, mode)
        self._losses: dict[str, tuple[Any, int]] = {}  # since the last report: sums and counts
        self.divergences: dict[int, Divergence] = {}

    @property
    def step(self) -> int:
        return self._trainer.step

    def prepare(self, *, progress: bool) -> None:
        if self._learner.scales_rewards and not self.step:
            check_no_wild_reward(self._learner.replay.log)
        self._learner.before_training(progress=progress)

    def take(self, steps: int) -> None:
        for name, mean in self._trainer.run(steps).items():
            total, count = self._losses.get(name, (0, 0))
            self._losses[name] = total + steps * mean.double(), count + steps

    def until_each_report(self, steps: int, every: int, *, progress: bool) -> Iterator[None]:
        self.prepare(progress=progress)
        end = self.step + steps
        with progress_bar(self._learner.name, self.step, end, show=progress) as reached:
            while self.step < end:
                self.take(min(end - self.step, *(n - self.step % n for n in (every, _CHECK_EVERY))))
                reached(self.step)
                if self.step == end or self.step % every == 0:
                    yield
                else:
                    self._checked_values()

    @torch.no_grad()
    def columns(self) -> dict[str, list[float]]:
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

    def state_dict(self) -> dict[str, Tensor]:
        return self._trainer.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._trainer.load_state_dict(state)

    @torch.no_grad()
    def _checked_values(self) -> dict[str, Tensor]:
        """Seeds that are out of range, by more than the learner's own terms explain, are marked."""
        values, replay = _mean_values(self._learner), self._learner.replay
        low, high = replay.value_range
        slack = max((high - low) / 2, _LEAST_SLACK * replay.scale)
        slack += self._learner.reward_shaping() * replay.scale * replay.mean_horizon
        for means in reversed(values.values()):
            for member, value in enumerate(means.tolist()):
                if member not in self.divergences and not low - slack <= value <= high + slack:
                    self.divergences[member] = Divergence(self.step, value, low, high)
                    self._warn(member, several=len(means) > 1)
        return values

    def _warn(self, member: int, *, several: bool) -> None:
        learner = self._learner
        steps = ["turn layer_norm on"] * (not learner.settings.layer_norm)
        warnings.warn(
            f"{learner.name}{f' (member {member})' * several} has diverged: "
            f"{self.divergences[member]}. The run goes on, and its policy is marked. "
            f"Train again, and {', or '.join([*steps, learner.remedy, 'lower gamma'])}.",
            DivergenceWarning,
            stacklevel=2,
        )


def _trainer(learner: Learner, mode: Mode) -> Trainer:
    if mode.precision == "bfloat16":
        use_bfloat16(learner)
    targets = [
        (network, learner.get_submodule(name.removeprefix("target_")))
        for name, network in learner.named_children()
        if name.startswith("target_")
    ]
    parts = learner.objectives(), learner.sample
    options: dict[str, Any] = {"targets": targets, "polyak": learner.settings.polyak}
    if mode.compile:
        ours = type(learner).__module__.startswith("orlbook.")
        return CompiledTrainer(*parts, untried=None if ours else learner, **options)
    if not mode.cuda_graph:
        return Trainer(*parts, **options)
    if learner.noise.device.type != "cuda":
        raise InputError("cuda_graph needs device='cuda'")
    return GraphTrainer(*parts, generators=[learner.noise.generator], **options)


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
