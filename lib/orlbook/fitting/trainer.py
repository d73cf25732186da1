"""The training loop: sample, call each loss, step."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from orlbook.fitting.compiled.programs import Compile, Programs
from orlbook.fitting.supply import is_recording, supplied

EPSILON = 1e-8


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss and the parameters that descend it.

    Attributes:
        name: Labels the loss in a trainer's results, errors and saved state. Give each its own.
        loss: Maps a batch to [members] losses. Members share no parameters, so descending the sum
            trains each as if it were alone.
        parameters: The only tensors that this loss changes.
        learning_rate: Adam's step size, before any decay.
        every: The loss is descended on every step whose number this divides.
        betas: Adam's decay rates for its running means of the gradient and of its square.
        decay_steps: In place of the trainer's, for this objective.
    """

    name: str
    loss: Callable[[Any], Tensor]
    parameters: Sequence[Tensor]
    learning_rate: float
    every: int = 1
    betas: tuple[float, float] = (0.9, 0.999)
    decay_steps: int | None = None


class Moments:
    """Adam's running means for one objective.

    `torch.optim.Adam` would import torch's compiler, which takes seconds, and on small networks its
    bookkeeping takes longer than its arithmetic.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.means = [torch.zeros_like(x) for x in self.parameters]
        self.squares = [torch.zeros_like(x) for x in self.parameters]
        self.counts = [torch.zeros((), device=x.device) for x in self.parameters]


class Trainer:
    """Adam on each objective in turn. Nothing inside a step waits for the device.

    Args:
        objectives: The losses. A step descends them in this order, all on the same batch.
        sample: Returns the next batch.
        targets: Pairs (target network, network). After each step the first moves the fraction
            `polyak` of the way to the second.
        polyak: That fraction, in [0, 1]. At 1 a target network is a copy.
        targets_every: They move only on every step whose number this divides.
        decay_steps: Learning rates fall along a cosine to zero over this many steps, and stay
            there. None keeps them constant.
        compile: Record a step once and replay it; `auto` does so where and when it pays. Sampling
            and the losses then run in Python only once. They must use tensors that stay in place,
            and take whatever else changes through `supplied`.
        model: The module whose code the step runs. If it is your own, or has hooks, it is checked
            when `compile` is True, and not compiled when it is `auto`.
    """

    def __init__(
        self,
        objectives: Sequence[Objective],
        sample: Callable[[], Any],
        *,
        targets: Iterable[tuple[nn.Module, nn.Module]] = (),
        polyak: float = 0.005,
        targets_every: int = 1,
        decay_steps: int | None = None,
        compile: Compile = False,
        model: nn.Module | None = None,
    ) -> None:
        self.step = 0
        self._device = objectives[0].parameters[0].device if objectives else torch.device("cpu")
        self._programs = Programs(compile, self._device, model)
        self._objectives, self._sample = objectives, sample
        self._polyak, self._decay_steps = polyak, decay_steps
        self._targets_every = targets_every
        self._moments = [Moments(objective.parameters) for objective in objectives]
        self._trailing = [
            pair
            for target, network in targets
            for pair in zip(target.parameters(), network.parameters(), strict=True)
        ]

    @property
    def compiled(self) -> bool:
        """Whether the last step was."""
        return self.step > 0 and self._programs.covers(self.step - 1)

    def run(self, steps: int, reached: Callable[[int], None] | None = None) -> dict[str, Tensor]:
        """Take exactly `steps` steps, going on from where the last call stopped.

        Args:
            steps: The number of batches to train on.
            reached: Called with `step` after each one.

        Returns:
            Each objective's mean loss over these steps, [members], by its name. An objective that
            `every` skipped throughout is left out.

        Raises:
            FloatingPointError: A mean loss is NaN or infinite. That is checked after the last step,
                so the parameters have already changed.
        """
        seen: dict[str, list[Tensor]] = {}
        self._programs.forget_stale()
        for _ in range(steps):
            for name, loss in self._step().items():
                seen.setdefault(name, []).append(loss)
            if reached:
                reached(self.step)
        means = {name: torch.stack(losses).mean(0) for name, losses in seen.items()}
        for name, mean in means.items():
            if not mean.isfinite().all():
                raise FloatingPointError(
                    f"the {name} loss stopped being finite between steps {self.step - steps} and "
                    f"{self.step}. Lower the learning rate, or look for extreme values in the log."
                )
        return means

    def state_dict(self) -> dict[str, Tensor]:
        """The step count and Adam's moments. With the parameters, this is all a run remembers.

        Returns:
            Tensors by name. The moments are the trainer's own, and change as it runs: clone them to
            keep a snapshot.
        """
        return {"step": torch.tensor(self.step)} | self._named_moments()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the step count and Adam's moments. The networks' parameters are left alone.

        Args:
            state: The `state_dict` of a trainer with the same objectives. Its values are copied.

        Raises:
            KeyError: `state` lacks the step count or a moment of one of these objectives.
        """
        self.step = int(state["step"])
        for name, x in self._named_moments().items():
            x.copy_(state[name])
        for objective, moments in zip(self._objectives, self._moments, strict=True):
            for count in moments.counts:
                count.fill_(math.ceil(self.step / objective.every))

    def _named_moments(self) -> dict[str, Tensor]:
        return {
            f"{objective.name}/{i}/{name}": x
            for objective, moments in zip(self._objectives, self._moments, strict=True)
            for name, tensors in (("exp_avg", moments.means), ("exp_avg_sq", moments.squares))
            for i, x in enumerate(tensors)
        }

    def _step(self) -> dict[str, Tensor]:
        due = tuple(i for i, x in enumerate(self._objectives) if not self.step % x.every)
        update = partial(self._update, due, not self.step % self._targets_every)
        losses = (
            self._programs.run(update.args, update)
            if self._programs.covers(self.step)
            else update()
        )
        self.step += 1
        return {self._objectives[i].name: loss for i, loss in zip(due, losses, strict=True)}

    def _update(self, due: tuple[int, ...], trail: bool) -> Sequence[Tensor]:
        batch, losses = self._sample(), []
        for i in due:
            objective = self._objectives[i]
            loss = objective.loss(batch)
            # Asking for these gradients alone skips those of every other network in the loss.
            self._descend(i, torch.autograd.grad(loss.sum(), objective.parameters))
            losses.append(loss.detach())
        with torch.no_grad():
            for slow, fast in self._trailing if trail else ():
                slow.lerp_(fast, self._polyak)
        return losses

    @torch.no_grad()
    def _descend(self, i: int, gradients: Sequence[Tensor]) -> None:
        moments, (beta1, beta2) = self._moments[i], self._objectives[i].betas
        adam(
            moments.parameters,
            [gradient.contiguous() for gradient in gradients],
            moments.means,
            moments.squares,
            [],
            moments.counts,
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=self._rate(i),
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )

    def _rate(self, i: int) -> float | Tensor:
        length = self._objectives[i].decay_steps or self._decay_steps

        def now() -> float:
            progress = min(self.step / length, 1) if length else 0
            return self._objectives[i].learning_rate * (1 + math.cos(math.pi * progress)) / 2

        if not (length and is_recording()):
            return now()
        form: dict[str, Any] = {"dtype": torch.float32, "device": self._device}
        return supplied(lambda: torch.full((), now(), **form), (), **form)
