"""One training run: a learner, its data and the loop, for one seed or several."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from orlbook import _archive
from orlbook._errors import InputError
from orlbook._progress import progress_bar
from orlbook.fitting import GraphTrainer, Trainer, resolve_device, use_bfloat16
from orlbook.learners._algorithms import learner_for
from orlbook.learners._learner import Learner, Workshop
from orlbook.learners._multiplier import Multiplier
from orlbook.learners._noise import Noise
from orlbook.learners._replay import Replay
from orlbook.learners._settings import whole_number
from orlbook.learners._trained import TrainedPolicy, assemble
from orlbook.learners._units import Units
from orlbook.logs import Log

Score = Callable[[TrainedPolicy], float]
_PROBE_ROWS = 1024


class Run:
    """A learner on a log, to be trained in as many instalments as you like.

        run = Run("cql", log, n_seeds=3, hidden_sizes=(64, 64))
        curves = run.train(20_000)
        policies = run.policies()

    Args:
        seed: With `n_seeds`, it fixes the result on one machine, however training is divided up.
        n_seeds: Independent learners, each with its own weights and batches, in one batched model.
        action_bounds: (low, high) for continuous actions. By default, the range in the log.
        precision: `bfloat16` computes the hidden layers in that type. It is faster on wide networks
            if the processor supports it, and much slower if not. The policy acts in float32.
        cuda_graph: Record an update once and replay it. This has never run on a GPU.
        settings: Those of the algorithm.
    """

    _learner_for = staticmethod(learner_for)

    def __init__(
        self,
        algorithm: str,
        log: Log,
        *,
        seed: int = 0,
        n_seeds: int = 1,
        device: str | torch.device = "cpu",
        action_bounds: Any = None,
        precision: str = "float32",
        cuda_graph: bool = False,
        **settings: Any,
    ) -> None:
        kind, place = self._learner_for(algorithm, log), resolve_device(device)
        chosen = kind.settings_type.parse(algorithm, settings)
        seed, members = whole_number("seed", seed, least=0), whole_number("n_seeds", n_seeds)
        rng, units = np.random.default_rng(seed), Units.fit(log, action_bounds)
        replay = Replay(log, units, gamma=chosen.gamma, members=members, bootstraps=kind.bootstraps)
        workshop = Workshop(replay.to(place), chosen.hidden_sizes, members, rng, Noise(rng, place))
        self._learner = learner = self._build(kind, chosen, workshop).to(place)
        self._trainer = _trainer(learner, precision=precision, cuda_graph=cuda_graph)
        self._members, self._records = members, list[dict[str, float]]()
        self._recipe = {"algorithm": algorithm, "seed": seed, "n_seeds": members} | asdict(chosen)
        sizes = {name: list(x) for name, x in self._recipe.items() if isinstance(x, tuple)}
        self._recipe |= sizes | {"device": place.type, "precision": precision}

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self._trainer.step

    @property
    def curves(self) -> pd.DataFrame:
        """One row for each report and seed.

        The columns are `step`; `member`, which numbers the seeds; each `*_loss`, averaged since the
        previous report; for each constraint, its multiplier `*_weight` and the `*_violation` on the
        last batch; `score`, if asked for; and, with a critic, `q_logged` and `q_policy`: its mean
        value of the logged action and of the policy's own, over logged states, in the log's units.
        """
        return pd.DataFrame(self._records)

    def train(
        self,
        steps: int,
        *,
        report_every: int = 500,
        score: Score | None = None,
        checkpoint: str | PathLike[str] | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Take exactly `steps` more updates, and return all the curves so far.

        Args:
            report_every: A row is recorded at each multiple of this, and at the end.
            score: Called on each seed's policy at each report, to run it in a simulator, say.
            checkpoint: A file that is replaced at each report, for `restore`.

        Raises:
            FloatingPointError: If a loss stops being finite. The checkpoint is then the last good.
        """
        end = self.step + whole_number("steps", steps, least=0)
        every = whole_number("report_every", report_every)
        with self._bar(end, progress) as reached:
            while self.step < end:
                losses = self._trainer.run(min(every - self.step % every, end - self.step))
                self._report(losses, score)
                if checkpoint is not None:
                    self._save(Path(checkpoint))
                reached(self.step)
        return self.curves

    def policies(self) -> list[TrainedPolicy]:
        """Each seed's policy as it now stands. Further training does not change them."""
        actor, curves, policies = self._learner.actor, self.curves, []
        chooser, units = self._learner.chooser(), self._learner.replay.units
        for i in range(self._members):
            weights = {name: x[i : i + 1] for name, x in actor.state_dict().items()}
            own = curves.iloc[i :: self._members].reset_index(drop=True)
            info = self._recipe | {"member": i, "steps": self.step}
            choosing = chooser.weights_of(i) if chooser else {}
            policies.append(assemble(weights, choosing, actor.family, units, info, own))
        return policies

    def restore(self, checkpoint: str | PathLike[str]) -> None:
        """Go on from a checkpoint of a run with the same log, seed and settings."""
        with _archive.reading(Path(checkpoint), "checkpoint") as (header, arrays):
            for name, value in self._recipe.items():
                if (saved := header["recipe"].get(name)) != value:
                    raise InputError(
                        f"{checkpoint} was trained with {name} = {saved}, not {value}. "
                        "Resume with the same options, or start in another folder."
                    )
            if header["data"] != self._learner.replay.fingerprint:
                raise InputError(
                    f"{checkpoint} was trained on another log, or other action bounds."
                )
            tensors = {name: torch.tensor(x) for name, x in arrays.items()}
            self._learner.load_state_dict(_archive.section(tensors, "learner"))
            self._trainer.load_state_dict(_archive.section(tensors, "trainer"))
            self._learner.noise.generator.set_state(tensors["noise"])
            curves = pd.DataFrame(_archive.section(arrays, "curves"))
            self._records = curves.to_dict("records")

    def _build(self, kind: type[Learner], settings: Any, workshop: Workshop) -> Learner:
        return kind(settings, workshop)

    def _save(self, path: Path) -> None:
        learner = self._learner
        curves: dict[str, Any] = {name: x.to_numpy() for name, x in self.curves.items()}
        arrays = _archive.nest(
            learner=learner.state_dict(), trainer=self._trainer.state_dict(), curves=curves
        )
        arrays["noise"] = learner.noise.generator.get_state()
        header = {"recipe": self._recipe, "data": learner.replay.fingerprint}
        _archive.write(path, "checkpoint", header, arrays)

    def _bar(self, end: int, progress: bool) -> AbstractContextManager[Callable[[int], object]]:
        return progress_bar(str(self._recipe["algorithm"]), self.step, end, show=progress)

    @torch.no_grad()
    def _report(self, losses: dict[str, torch.Tensor], score: Score | None) -> None:
        learner, replay = self._learner, self._learner.replay
        if not all(x.isfinite().all() for x in learner.actor.parameters()):
            raise FloatingPointError(
                f"the policy's weights stopped being finite by step {self.step}. "
                "Lower the learning rate, or look for extreme values in the log."
            )
        columns = {f"{name}_loss": loss.tolist() for name, loss in losses.items()}
        for name, part in learner.named_children():
            if isinstance(part, Multiplier):
                columns.pop(f"{name}_loss", None)
                columns[f"{name}_weight"] = part.weight.tolist()
                columns[f"{name}_violation"] = part.violation.tolist()
        if critic := getattr(learner, "critic", None):
            probe = replay.spread(_PROBE_ROWS)
            policy, chooser = learner.actor(probe.state), learner.chooser()
            deployed = chooser(probe.state, policy) if chooser else policy.mode
            for name, action in ("q_logged", probe.action), ("q_policy", deployed):
                q = critic(probe.state, action).amin(0).double().mean(-1)
                columns[name] = (replay.offset + replay.scale * q).tolist()
        columns |= {name: x.tolist() for name, x in learner.statistics().items()}
        if score is not None:
            columns["score"] = [float(score(policy)) for policy in self.policies()]
        for i in range(self._members):
            row = {name: values[i] for name, values in columns.items()}
            self._records.append({"step": self.step, "member": i} | row)


def _trainer(learner: Learner, *, precision: str, cuda_graph: bool) -> Trainer:
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"precision must be 'float32' or 'bfloat16', got {precision!r}")
    if precision == "bfloat16":
        use_bfloat16(learner)
    parts = learner.objectives(), learner.sample
    options: dict[str, Any] = {"targets": learner.targets(), "polyak": learner.settings.polyak}
    if not cuda_graph:
        return Trainer(*parts, **options)
    if learner.noise.device.type != "cuda":
        raise InputError("cuda_graph needs device='cuda'")
    return GraphTrainer(*parts, generators=[learner.noise.generator], **options)
