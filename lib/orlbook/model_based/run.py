"""A training run whose learner draws on a fitted model."""

import hashlib
from copy import deepcopy
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, suggest
from orlbook.dynamics.ensemble import Ensemble, TerminationRule, check_vectors
from orlbook.dynamics.training import fit_ensemble
from orlbook.learners import Learner, Run, Workshop
from orlbook.learners.algorithms.mbpo import MBPO
from orlbook.learners.algorithms.table import LEARNERS, learner_for
from orlbook.logs import Log

MODEL_SETTINGS = {
    "model_hidden_sizes",
    "model_steps",
    "model_learning_rate",
    "n_members",
    "n_candidates",
}


class ModelRun(Run):
    """A `learners.Run` of a model-based learner, for vector states and continuous actions.

    The ensemble is fitted when it is first needed. A checkpoint holds it and the imagined
    transitions, so a resumed run fits nothing again. The `n_seeds` learners share one ensemble.

    The curves gain three means over the latest imagined transitions: `model_reward`, as the model
    gives it; `model_penalty`, what pessimism took off that; and `model_ended`, the share that
    terminated or halted.

    Args:
        algorithm: `mbpo`, `mopo`, `morel` or `combo`.
        log: Its states are numbers, with no gaps.
        model: An ensemble from `fit_ensemble`, to use instead of fitting one.
        terminates: A rule for endings, as in `fit_ensemble`. By default they are learned.
        options: Those of `Run`, and the algorithm's settings.

    Raises:
        InputError: As `Run` does, or if `model` was fitted on other columns.
    """

    _learner: MBPO

    def __init__(
        self,
        algorithm: str,
        log: Log,
        *,
        model: Ensemble | None = None,
        terminates: TerminationRule | None = None,
        **options: Any,
    ) -> None:
        if model is not None and not isinstance(model, Ensemble):
            raise InputError(f"model must come from fit_ensemble, got {model!r}")
        if model is not None and (terminates is not None or options.keys() & MODEL_SETTINGS):
            raise InputError("the model is already fitted: give its settings to fit_ensemble")
        if options.get("cuda_graph"):
            raise InputError("a CUDA graph cannot renew the rollouts: leave cuda_graph off")
        if model is not None:
            model._check_columns(log)
        self._given, self._terminates, self._ready = model, terminates, False
        super().__init__(algorithm, log, **options)
        self._given_as = model and _fingerprint(model)

    @property
    def model(self) -> Ensemble:
        """The fitted ensemble."""
        self._prepare(progress=False)
        return self._learner.model

    def train(self, steps: int, *, progress: bool = True, **options: Any) -> pd.DataFrame:
        """Fit the model, if that is still to do, and go on training.

        Args:
            steps: Updates of the learner. Those that fit the model are not among them.
            progress: Show bars.
            options: Those of `Run.train`.

        Returns:
            All the curves so far.
        """
        self._prepare(progress=progress)
        return super().train(steps, progress=progress, **options)

    def restore(self, checkpoint: str | PathLike[str]) -> None:
        super().restore(checkpoint)
        self._ready = True

    @property
    def _recipe(self) -> dict[str, Any]:
        unused = MODEL_SETTINGS if self._given else ()
        recipe = {name: x for name, x in super()._recipe.items() if name not in unused}
        rule = self._learner.model.terminates is not None
        return recipe | {"given_model": self._given_as, "termination_rule": rule}

    @staticmethod
    def _learner_for(algorithm: Any, log: Log) -> type[Learner]:
        names = [kind.name for kind in LEARNERS if kind.needs_model]
        if algorithm not in names:
            hint = suggest(str(algorithm), names)
            raise InputError(f"there is no model-based algorithm {algorithm!r}. {hint}")
        kind = learner_for(algorithm, log)
        check_vectors(log)
        return kind

    def _build(self, kind: Any, settings: Any, workshop: Workshop) -> Learner:
        self._model_seed = int(workshop.rng.integers(2**63))
        model = deepcopy(self._given) or Ensemble(
            self._log,
            np.random.default_rng(self._model_seed),
            n_members=settings.n_members,
            hidden_sizes=settings.model_hidden_sizes,
            terminates=self._terminates,
        )
        return kind(settings, workshop, model.requires_grad_(False))

    def _prepare(self, *, progress: bool) -> None:
        if self._ready:
            return
        learner, settings = self._learner, self._learner.settings
        log = self._log.to(learner.noise.device)
        if self._given is None:
            learner.model = fit_ensemble(
                log,
                np.random.default_rng(self._model_seed),
                n_members=settings.n_members,
                n_candidates=settings.n_candidates,
                hidden_sizes=settings.model_hidden_sizes,
                steps=settings.model_steps,
                learning_rate=settings.model_learning_rate,
                terminates=self._terminates,
                progress=progress,
                compile=self._plan.compile,
            )
        learner.calibrate(log)
        self._ready = True


def _fingerprint(model: Ensemble) -> str:
    contents = (x.cpu().numpy().tobytes() for x in model.state_dict().values())
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]
