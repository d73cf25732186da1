"""One log and one target: each ingredient of the estimators, computed once and only if needed."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook import ope
from orlbook._utils.advice import in_python
from orlbook._utils.errors import InputError, check_positive
from orlbook._utils.limits import TooLargeError
from orlbook.evaluation.nuisance import LogFits, is_small
from orlbook.evaluation.simulated import Simulated, simulate
from orlbook.fitting import Regressor
from orlbook.learners import TrainedPolicy
from orlbook.learners.trained.loading import load_policy
from orlbook.logs import Log, transitions
from orlbook.ope.diagnostics.balance import balance_table
from orlbook.ope.horizon import check_horizon
from orlbook.ope.weights import log_ratios
from orlbook.policies import ContinuousPolicy, DiscretePolicy, Policy, align
from orlbook.policies.models import from_model, is_model

# Each step of an episode costs a regression model one more fit.
_SHORT, _SHORT_ROWS = 10, 200_000


class Analysis:
    """The `Evidence` of `evaluate`, which describes the arguments."""

    def __init__(
        self,
        fits: LogFits,
        policy: Any,
        *,
        gamma: float,
        horizon: str,
        q: Any,
        stochastic: bool,
        clip: float | None,
        steps: int | None,
        value_model: Regressor | None,
    ) -> None:
        check_horizon(gamma, horizon)
        check_positive(**{k: x for k, x in {"clip": clip, "steps": steps}.items() if x is not None})
        if q is not None and value_model is not None:
            raise InputError("q and value_model both say what the critic is: give one")
        self.fits, self.gamma, self.horizon, self.clip = fits, gamma, horizon, clip
        self.steps, self.value_model, log = steps, value_model, fits.log
        self.target: Policy | None = None
        self.deployment = "as given"
        if isinstance(policy, str | PathLike) and _is_saved_policy(Path(policy)):
            policy = load_policy(policy)
        if foreign := is_model(policy):
            policy = from_model(policy, log)
        self.name = _name_of(policy)
        self.diverged = policy.diverged if isinstance(policy, TrainedPolicy) else None
        if isinstance(policy, Policy) and policy.deploys_mode:
            self.deployment = "stochastic" if stochastic else "deterministic"
            policy = policy if stochastic else policy.deterministic()
        self.policy = policy
        if policy is not None:
            log, self.target = align(log, policy)
        elif log.target_prob is None or log.behavior_prob is None or q is not None:
            raise InputError(
                f"{log.source}: give a policy with policy=. Without one, the log needs the "
                "columns 'target_prob' and 'behavior_prob', and q cannot be used."
            )
        self.log, self.probs_estimated, self.notes = (
            log,
            log.behavior_prob is None,
            [in_python(note) for note in log.notes],
        )
        self.q = None if q is None else self._aligned_q(q)
        if self.diverged:
            self.notes.insert(
                0,
                f"The training of {self.name} diverged: {self.diverged}. Expect it to act badly "
                "away from the log. Train it again, nearer the log.",
            )
        if foreign:
            self.notes.append(
                "Nothing can tell which rows this model was fitted on. If it saw these rewards, "
                "the value is too high: evaluate it on rows that were held out."
            )
        if fits.behavior_model is not None and not self.probs_estimated:
            self.notes.append("behavior_model was not used: the log has its own probabilities.")

    def rng(self, purpose: str) -> np.random.Generator:
        return self.fits.rng(purpose)

    def made(self, part: str) -> Any:
        """A part, if some estimator has asked for it."""
        return vars(self).get(part)

    @cached_property
    def is_cut(self) -> bool:
        """Whether some episode stops short of its end, so that the two horizons differ."""
        return not transitions(self.log, "infinite", gamma=0).stops[self.log.last].all()

    @property
    def goes_beyond(self) -> bool:
        """Whether the value includes steps that the log does not."""
        return self.horizon == "infinite" and self.is_cut

    @property
    def is_point_mass(self) -> bool:
        return isinstance(self.target, ContinuousPolicy) and not self.target.has_density

    @cached_property
    def critic(self) -> str:
        """What Q is fitted by: `counts`, a `regression` model or a `network`."""
        short = (
            self.log.max_length <= _SHORT and self.log.n_steps * self.log.max_length <= _SHORT_ROWS
        )
        by_default = short and self.steps is None and not self.goes_beyond and is_small(self.log)
        if self.value_model is not None or by_default:
            return "regression"
        return "counts" if self.model else "network"

    @cached_property
    def behavior(self) -> ope.BehaviorFit | None:
        """Fitted when probabilities are missing, or cannot show what the target's support is."""
        if self.target is None or not (self.probs_estimated or self.is_point_mass):
            return None
        logging = self.fits.logging_policy(self.log)
        return logging.against(self.log, self.target, self.rng("support"))

    @cached_property
    def log_with_probs(self) -> Log:
        return self.behavior.log if self.probs_estimated and self.behavior else self.log

    @cached_property
    def raw_weights(self) -> ope.Weights | None:
        if self.is_point_mass:
            return None
        return ope.importance_weights(self.log_with_probs, self.target)

    @cached_property
    def weights(self) -> ope.Weights | None:
        raw = self.raw_weights
        return raw.clip(self.clip) if raw and self.clip else raw

    @cached_property
    def balance(self) -> pd.DataFrame | None:
        if not (self.probs_estimated and self.raw_weights):
            return None
        log, rows = self.raw_weights.log, self.fits.logging_policy(self.log).checked
        ratios = log_ratios(log, self.target).exp_()
        return balance_table(log, ratios, rows)

    @cached_property
    def model(self) -> ope.ModelFit | None:
        if self.target is None or not self.log.is_tabular:
            return None
        try:
            return ope.fit_model(self.log, self.target, gamma=self.gamma, horizon=self.horizon)
        except TooLargeError as error:
            self.notes.append(f"No model was fitted. {error}")
            return None

    @cached_property
    def fqe(self) -> ope.FQEResult | None:
        log, target, rng = self.log, self.target, self.rng("fqe")
        if target is None or not self.fits.can_cross_fit:
            return None
        options: dict[str, Any] = {"gamma": self.gamma, "horizon": self.horizon}
        if self.critic == "regression":
            if log.max_length == 1 and isinstance(target, DiscretePolicy) and not self.goes_beyond:
                return self.fits.outcomes(log, self.value_model).against(log, target)
            return ope.model_fqe(log, target, self.value_model, rng, **options)
        return (
            None
            if log.is_tabular
            else ope.neural_fqe(log, target, rng, steps=self.steps, **options)
        )

    @cached_property
    def simulated(self) -> Simulated:
        assert self.target is not None
        options: dict[str, Any] = {"gamma": self.gamma, "horizon": self.horizon}
        return simulate(self.log, self.target, self.rng("ensemble"), steps=self.steps, **options)

    @cached_property
    def values(self) -> ope.Values | None:
        if self.target is not None and self.q is not None:
            return ope.table_values(self.log, self.target, self.q, horizon=self.horizon)
        if self.target is not None and self.critic == "counts":
            return ope.cross_fit_model(
                self.log, self.target, self.rng("folds"), gamma=self.gamma, horizon=self.horizon
            )
        return self.fqe.values if self.fqe else None

    def _aligned_q(self, q: Any) -> Tensor:
        """The user's table, indexed by the log's own numbers, in the numbering of `align`."""
        log, states, actions = self.log, self.log.state_labels, self.log.action_labels
        numbered = all(x is None or x.dtype.kind in "iu" for x in (states, actions))
        if not (log.is_tabular and numbered) or states is None:
            raise InputError("q needs a log whose states and actions are whole numbers")
        table = q.detach() if isinstance(q, Tensor) else torch.tensor(np.asarray(q, float))
        decided = states[log.states()[0].unique().cpu().numpy()]
        needed = int(decided.max()) + 1, 0 if actions is None else int(actions.max()) + 1
        if (
            table.ndim not in (2, 3)
            or decided.min() < 0
            or min(np.subtract(table.shape[-2:], needed)) < 0
        ):
            raise InputError(
                f"q must be [S, A] or [H, S, A], and cover every logged state and action; "
                f"got {list(table.shape)}"
            )
        # A state that is only ever arrived at may lie outside the table; it is worth zero.
        rows = np.where((states >= 0) & (states < table.shape[-2]), states, -1)
        table = torch.nn.functional.pad(table, (0, 0, 0, 1))[..., rows, :]
        return (table if actions is None else table[..., actions]).to(log.reward)


def _name_of(policy: Any) -> str:
    if policy is None:
        return "the policy of the column 'target_prob'"
    if isinstance(policy, Policy | str | PathLike):
        return policy.source if isinstance(policy, Policy) else str(policy)
    name = getattr(policy, "__name__", "<lambda>")
    return "the policy" if name == "<lambda>" else f"the policy {name}"


def _is_saved_policy(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".npz"
