"""One training run: a learner, its data and the loop, for one seed or several."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from orlbook._utils import archive
from orlbook._utils.errors import InputError, check_within, whole_number
from orlbook._utils.limits import MAX_SEEDS, check_network
from orlbook._utils.progress import progress_bar
from orlbook.fitting import Trainer, resolve_device
from orlbook.fitting.compiled.trainer import CompiledTrainer
from orlbook.fitting.cuda_graphs import GraphTrainer
from orlbook.fitting.networks import use_bfloat16
from orlbook.fitting.noise import Noise
from orlbook.learners import curves as _curves
from orlbook.learners.algorithms.table import learner_for
from orlbook.learners.direct import DirectLearner
from orlbook.learners.divergence import Divergence
from orlbook.learners.learner import Learner, Workshop
from orlbook.learners.replay import Replay
from orlbook.learners.settings import describe_settings, parse_settings
from orlbook.learners.trained.fingerprint import fingerprint
from orlbook.learners.trained.policy import TrainedPolicy, assemble
from orlbook.learners.trained.units import Units
from orlbook.logs import Log
from orlbook.logs.conform import actions_in

Score = Callable[[TrainedPolicy], float]
Callback = Callable[[TrainedPolicy], Mapping[str, float] | None]
_CHECK_EVERY = 500


class _Plan(NamedTuple):
    kind: type[Learner]
    settings: Any
    seed: int
    members: int
    device: torch.device
    action_bounds: Any
    precision: str
    cuda_graph: bool
    compile: bool


class Run:
    """A learner on a log, to be trained in as many instalments as you like.

        run = Run("cql", log, n_seeds=3, hidden_sizes=(64, 64))
        curves = run.train(20_000)
        policies = run.policies()

    Args:
        algorithm: A learner's name, as for `orlbook.train`, or a subclass of `Learner`.
        log: What it learns from.
        seed: With `n_seeds`, it fixes the result on one machine, however training is divided up.
        n_seeds: Independent learners, each with its own weights and batches, in one batched model.
        device: `cpu`, `cuda` or `auto`.
        action_bounds: (low, high) for continuous actions. By default those that the log declares,
            or else the range in it.
        precision: `bfloat16` computes the hidden layers in that type. It is faster on wide networks
            if the processor supports it, and much slower if not. The policy acts in float32.
        cuda_graph: Record an update once and replay it. This has never run on a GPU.
        compile: Turn the whole update into machine code, which is worth its half minute on a long
            run. It needs a C++ compiler. Either mode resumes the other's checkpoints.
        settings: Those of the algorithm.

    Attributes:
        notes: What was assumed about the ends of the log's episodes, as sentences.

    Raises:
        InputError: If the algorithm does not suit the log, a setting is unknown or out of range,
            or the networks would not fit in memory.
    """

    def __init__(
        self,
        algorithm: str | type[Learner],
        log: Log,
        *,
        seed: int = 0,
        n_seeds: int = 1,
        device: str | torch.device = "cpu",
        action_bounds: Any = None,
        precision: str = "float32",
        cuda_graph: bool = False,
        compile: bool = False,
        **settings: Any,
    ) -> None:
        kind, place = self._learner_for(algorithm, log), resolve_device(device)
        chosen = parse_settings(kind.settings_type, kind.name, settings)
        seed, members = whole_number("seed", seed, least=0), whole_number("n_seeds", n_seeds)
        check_within(1, MAX_SEEDS, n_seeds=members)
        how = precision, cuda_graph, compile
        self._plan = _Plan(kind, chosen, seed, members, place, action_bounds, *how)
        self._stated, self._unconstrained = set(settings), False
        self._start(log)
        self._members, self._records = members, list[dict[str, float]]()
        self._diverged: dict[int, Divergence] = {}

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self._trainer.step

    @property
    def curves(self) -> pd.DataFrame:
        """One row for each report and seed.

        The columns are `step`; `member`, which numbers the seeds; each `*_loss`, averaged since the
        previous report; for each constraint, its multiplier `*_weight` and the `*_violation` on the
        last batch; `score` and what callbacks give; and, with a critic, `q_logged` and `q_policy`:
        its mean value of the logged action and of the policy's own, over logged states, in the
        log's units.
        """
        return pd.DataFrame(self._records)

    def train(
        self,
        steps: int,
        *,
        report_every: int = 500,
        score: Score | None = None,
        callback: Callback | Sequence[Callback] = (),
        checkpoint: str | PathLike[str] | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Go on training.

        Every 500 steps, and at each report, the critic is held against what the log's rewards could
        add up to. Far outside that, it draws a `DivergenceWarning`, and the policy is marked.

        Args:
            steps: Exactly how many more updates to take. A `DirectLearner` takes none: the first
                call fits it, and records one row for each seed.
            report_every: A row is recorded at each multiple of this, and at the end.
            score: Called on each seed's policy at each report, to run it in a simulator, say.
            callback: Called likewise, or several in turn. The policy's `curves` end with that
                report. A callback returns None, or a dictionary of numbers to add to it.
            checkpoint: A file that is replaced at each report, for `restore`.
            progress: Show a bar.

        Returns:
            All the curves so far.

        Raises:
            InputError: If a count is not a whole number, or the checkpoint cannot be written.
            FloatingPointError: If a loss stops being finite. The checkpoint is then the last good.
        """
        end = self.step + whole_number("steps", steps, least=0)
        every = whole_number("report_every", report_every)
        callbacks = as_callbacks(callback, score)
        if isinstance(self._learner, DirectLearner):
            self._learner._fit_once(self._log)
            if not self._records:
                self._report([], callbacks)
            if checkpoint is not None:
                self._save(Path(checkpoint))
            return self.curves
        with self._bar(end, progress) as reached:
            while self.step < end:
                stop, stretches = min(self.step + every - self.step % every, end), []
                while length := min(_CHECK_EVERY - self.step % _CHECK_EVERY, stop - self.step):
                    stretches.append((length, self._trainer.run(length)))
                    if self.step < stop:
                        self._checked_values()
                    reached(self.step)
                self._report(stretches, callbacks)
                if checkpoint is not None:
                    self._save(Path(checkpoint))
        return self.curves

    def policies(self) -> list[TrainedPolicy]:
        """What has been learned so far.

        Returns:
            Each seed's policy as it now stands. Further training does not change them.
        """
        if isinstance(self._learner, DirectLearner):
            self._learner._fit_once(self._log)
        return [self._policy(member) for member in range(self._members)]

    def restore(self, checkpoint: str | PathLike[str]) -> None:
        """Go on from where another run was.

        Args:
            checkpoint: A file that `train` wrote, for the same log, seed and settings. Where a
                default has changed since, the run goes on with the one that it began with.

        Raises:
            InputError: If any of those differ, or the file is damaged.
        """
        with archive.reading(Path(checkpoint), "checkpoint") as (header, arrays):
            former = self._plan.settings._former(header["recipe"])
            kept = {name: x for name, x in former.items() if name not in self._stated}
            for name, value in (self._recipe | kept).items():
                if (saved := header["recipe"].get(name, former.get(name))) != value:
                    raise InputError(
                        f"{checkpoint} was trained with {name} = {saved}, not {value}. "
                        "Resume with the same options, or start in another folder."
                    )
            if (settings := replace(self._plan.settings, **kept)) != self._plan.settings:
                self._plan = self._plan._replace(settings=settings)
                self._start(self._log)
            if header["format_version"] == 1 or header["unconstrained"]:
                self._drop_constraints(checkpoint)
            if header["data"] != self._learner.replay.fingerprint:
                raise InputError(
                    f"{checkpoint} was trained on another log, or other action bounds."
                )
            tensors = {name: torch.tensor(x) for name, x in arrays.items()}
            self._learner.load_state_dict(archive.section(tensors, "learner"))
            self._trainer.load_state_dict(archive.section(tensors, "trainer"))
            self._learner.noise.generator.set_state(tensors["noise"])
            curves = pd.DataFrame(archive.section(arrays, "curves"))
            self._records = curves.to_dict("records")
            self._diverged = {i: Divergence(*x) for i, x in header.get("diverged", ())}

    @property
    def _recipe(self) -> dict[str, Any]:
        plan = self._plan
        recipe = {"algorithm": plan.kind.name, "seed": plan.seed, "n_seeds": plan.members}
        for name, x in describe_settings(plan.settings).items():
            recipe[name] = list(x) if isinstance(x, tuple) else x
        return recipe | {"device": plan.device.type, "precision": plan.precision}

    @cached_property
    def _trained_on(self) -> np.ndarray:
        log, actions = self._log, self._learner._units(0).actions
        action = actions_in(actions, log.action_space, log.action, reader="the run")
        return fingerprint(replace(log, action=action))

    @staticmethod
    def _learner_for(algorithm: Any, log: Log) -> type[Learner]:
        kind = learner_for(algorithm, log)
        if kind.needs_model:
            raise InputError(f"{kind.name} needs a model: use orlbook.model_based.ModelRun.")
        return kind

    def _start(self, log: Log) -> None:
        kind, settings, seed, members, device, bounds, *_ = self._plan
        rng, units = np.random.default_rng(seed), Units.fit(log, bounds)
        hidden = getattr(settings, "hidden_sizes", ())
        if not issubclass(kind, DirectLearner):
            sizes = (units.n_inputs, *hidden, units.n_actions)
            check_network(sizes, members=2 * members, rows=settings.batch_size)
        needs = {"bootstraps": kind.bootstraps, "looks_ahead": kind.looks_ahead}
        replay = Replay(log, units, gamma=settings.gamma, members=members, **needs)
        self._log, self.notes = log, replay.assumptions
        normed = getattr(settings, "layer_norm", False)
        workshop = Workshop(replay.to(device), hidden, members, rng, Noise(rng, device), normed)
        self._learner = self._build(kind, settings, workshop).to(device)
        self._trainer = _trainer(self._learner, self._plan)

    def _drop_constraints(self, checkpoint: str | PathLike[str]) -> None:
        """A run begun in format 1 read neither masks nor declared bounds, and goes on so."""
        log = self._log
        if log.masks:
            warnings.warn(
                f"{checkpoint} was begun without the masks of {log.source}, and goes on without "
                "them. To train within them, start in another folder.",
                stacklevel=3,
            )
        if log.masks or log.action_bounds is not None:
            self._start(replace(log, masks=(), allowed=None, next_allowed=None, action_bounds=None))
            self._unconstrained = True

    def _build(self, kind: type[Learner], settings: Any, workshop: Workshop) -> Learner:
        return kind(settings, workshop)

    def _save(self, path: Path) -> None:
        learner = self._learner
        curves: dict[str, Any] = {name: x.to_numpy() for name, x in self.curves.items()}
        arrays = archive.nest(
            learner=learner.state_dict(), trainer=self._trainer.state_dict(), curves=curves
        )
        arrays["noise"] = learner.noise.generator.get_state()
        header: dict[str, Any] = {"recipe": self._recipe, "data": learner.replay.fingerprint}
        header["unconstrained"] = self._unconstrained
        header["diverged"] = list(self._diverged.items())
        archive.save(path, "checkpoint", header, arrays)

    def _bar(self, end: int, progress: bool) -> AbstractContextManager[Callable[[int], object]]:
        return progress_bar(str(self._recipe["algorithm"]), self.step, end, show=progress)

    def _policy(self, member: int) -> TrainedPolicy:
        heads = [type(x).restore(x.config, x.state_dict()) for x in self._learner.heads(member)]
        info = self._recipe | {"member": member, "steps": self.step}
        if member in self._diverged:
            info["diverged"] = self._diverged[member]._asdict()
        curves = pd.DataFrame(self._records[member :: self._members])
        policy = assemble(heads, self._learner._units(member), info, curves)
        policy._trained_on = self._trained_on
        return policy

    def _checked_values(self) -> dict[str, list[float]]:
        q = _curves.values(self._learner)
        for member, found in _curves.divergences(self._learner, q, self.step).items():
            if member not in self._diverged:
                self._diverged[member] = found
                _curves.warn(found, self._learner, self._recipe, member)
        return q

    def _report(
        self, stretches: list[tuple[int, dict[str, torch.Tensor]]], callbacks: list[Callback]
    ) -> None:
        learner = self._learner
        if not all(x.isfinite().all() for x in getattr(learner, "actor", learner).parameters()):
            raise FloatingPointError(
                f"the policy's weights stopped being finite by step {self.step}. "
                "Lower the learning rate, or look for extreme values in the log."
            )
        columns = _curves.columns(learner, _curves.mean_losses(stretches), self._checked_values())
        rows = [
            {"step": self.step, "member": i} | {name: x[i] for name, x in columns.items()}
            for i in range(self._members)
        ]
        self._records += rows
        for callback in callbacks:
            for member, row in enumerate(rows):
                row |= _curves.measured(callback(self._policy(member)), row)


def as_callbacks(given: Callback | Sequence[Callback], score: Score | None) -> list[Callback]:
    callbacks: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not all(map(callable, callbacks)):
        raise InputError(f"callback must be a function of a policy, or a list of them: {given!r}")
    return [lambda policy: {"score": float(score(policy))}, *callbacks] if score else callbacks


def _trainer(learner: Learner, plan: _Plan) -> Trainer:
    precision, cuda_graph = plan.precision, plan.cuda_graph
    if plan.compile not in (True, False):
        raise InputError(f"compile must be True or False, got {plan.compile!r}")
    if isinstance(learner, DirectLearner):
        if cuda_graph or plan.compile or precision != "float32":
            raise InputError(
                f"compile, precision and cuda_graph are for networks, not for {learner.name}"
            )
        return Trainer([], learner.sample)
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"precision must be 'float32' or 'bfloat16', got {precision!r}")
    if precision == "bfloat16":
        use_bfloat16(learner)
    parts = learner.objectives(), learner.sample
    options: dict[str, Any] = {"targets": learner._targets(), "polyak": learner.settings.polyak}
    if plan.compile:
        if cuda_graph:
            raise InputError("choose one of compile and cuda_graph")
        ours = type(learner).__module__.startswith("orlbook.")
        return CompiledTrainer(*parts, untried=None if ours else learner, **options)
    if not cuda_graph:
        return Trainer(*parts, **options)
    if learner.noise.device.type != "cuda":
        raise InputError("cuda_graph needs device='cuda'")
    return GraphTrainer(*parts, generators=[learner.noise.generator], **options)
