"""One log and one target: each ingredient of the estimators, computed once and only if needed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook import ope
from orlbook._errors import InputError, check_positive, suggest
from orlbook._limits import TooLargeError
from orlbook.api._simulated import Simulated, simulate
from orlbook.api._train import load_policy
from orlbook.logs import Log
from orlbook.ope import check_horizon
from orlbook.policies import ContinuousPolicy, Policy, align

WEIGHTED: dict[str, Callable[..., ope.Estimate]] = {
    "is": ope.ordinary_is,
    "wis": ope.weighted_is,
    "pdis": ope.per_decision_is,
    "pdwis": ope.per_decision_wis,
}
HYBRID: dict[str, Callable[..., ope.Estimate]] = {
    "dr": ope.doubly_robust,
    "wdr": ope.weighted_dr,
    "magic": ope.magic,
}
LEARNED: dict[str, Callable[..., Tensor]] = {
    "forward_sampled": ope.sampled_forward,
    "cop_td": ope.cop_td,
    "dualdice": ope.dual_dice,
    "gendice": ope.gen_dice,
}
USUAL = (*WEIGHTED, "dm", "dr", "wdr")
ESTIMATORS = (*USUAL, "magic", "mrdr", "ensemble", "forward", *LEARNED)


class Analysis:
    """See `evaluate` for the arguments."""

    def __init__(
        self,
        log: Log,
        policy: Any,
        *,
        gamma: float,
        horizon: str,
        q: Any,
        stochastic: bool,
        clip: float | None,
        steps: int | None,
        seed: int,
    ) -> None:
        check_horizon(gamma, horizon)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more; got {seed!r}")
        check_positive(**{k: x for k, x in {"clip": clip, "steps": steps}.items() if x is not None})
        self.gamma, self.horizon, self.clip = gamma, horizon, clip
        self._steps, self._seed = steps, seed
        self.target: Policy | None = None
        self.deployment, self.notes = "as given", list(log.notes)
        if isinstance(policy, str | PathLike) and Path(policy).is_dir():
            policy = load_policy(policy)
        if isinstance(policy, Policy) and policy.deploys_mode:
            self.deployment = "stochastic" if stochastic else "deterministic"
            policy = policy if stochastic else policy.deterministic()
        if policy is not None:
            log, self.target = align(log, policy)
        elif log.target_prob is None or log.behavior_prob is None or q is not None:
            raise InputError(
                f"{log.source}: give a policy (--policy FILE). Without one, the log needs the "
                "columns 'target_prob' and 'behavior_prob', and q cannot be used."
            )
        self.log, self.probs_estimated = log, log.behavior_prob is None
        self.q = None if q is None else self._aligned_q(q)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that asking for one estimator never changes another."""
        return np.random.default_rng([self._seed, *purpose.encode()])

    @cached_property
    def is_cut(self) -> bool:
        """Whether some episode stops short of its end, so that the two horizons differ."""
        return not self.log.terminated[self.log.last].all()

    @cached_property
    def can_cross_fit(self) -> bool:
        group = self.log.group
        return self.log.n_episodes > 1 and (group is None or bool((group != group[0]).any()))

    @cached_property
    def behavior(self) -> ope.BehaviorFit | None:
        """Fitted when probabilities are missing, or cannot show what the target's support is."""
        if self.target is None or not (self.probs_estimated or self._is_point_mass):
            return None
        if not self.can_cross_fit:
            raise InputError(
                f"{self.log.source} has one episode, or one group, so the logging policy cannot be "
                "estimated from it."
            )
        return ope.estimate_behavior(self.log, self.target, self.rng("behavior"))

    @cached_property
    def log_with_probs(self) -> Log:
        return self.behavior.log if self.probs_estimated and self.behavior else self.log

    @cached_property
    def raw_weights(self) -> ope.Weights | None:
        if self._is_point_mass:
            return None
        return ope.importance_weights(self.log_with_probs, self.target)

    @cached_property
    def weights(self) -> ope.Weights | None:
        raw = self.raw_weights
        return raw.clip(self.clip) if raw and self.clip else raw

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
        if self.target is None or self.log.is_tabular or not self.can_cross_fit:
            return None
        options: dict[str, Any] = {"gamma": self.gamma, "horizon": self.horizon}
        return ope.neural_fqe(self.log, self.target, self.rng("fqe"), steps=self._steps, **options)

    @cached_property
    def simulated(self) -> Simulated:
        assert self.target is not None
        options: dict[str, Any] = {"gamma": self.gamma, "horizon": self.horizon}
        return simulate(self.log, self.target, self.rng("ensemble"), steps=self._steps, **options)

    @cached_property
    def values(self) -> ope.Values | None:
        if self.target is not None and self.q is not None:
            return ope.table_values(self.log, self.target, self.q, horizon=self.horizon)
        if self.target is not None and self.model is not None:
            return ope.cross_fit_model(
                self.log, self.target, self.rng("folds"), gamma=self.gamma, horizon=self.horizon
            )
        return self.fqe.values if self.fqe else None

    def choose(self, names: Sequence[str] | str | None) -> list[str]:
        """The estimators of one table. All of them must have the same estimand."""
        episodic = (*WEIGHTED, "mrdr") if self.horizon == "infinite" and self.is_cut else ()
        if names is None:
            return [name for name in USUAL if name not in episodic]
        chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
        if not chosen:
            raise InputError("estimators must name at least one")
        for name in chosen:
            if name not in ESTIMATORS:
                raise InputError(f"there is no estimator {name!r}. {suggest(name, ESTIMATORS)}")
            if name in episodic:
                raise InputError(
                    f"{name} values an episode as logged, and these episodes are cut short, so it "
                    "cannot share a table with horizon='infinite'."
                )
            if name in LEARNED and self.horizon == "episode" and (self.is_cut or self.gamma == 1):
                raise InputError(
                    f"{name} estimates the discounted value over an infinite horizon. Ask for that "
                    "with horizon='infinite' (--horizon infinite) and a gamma below 1."
                )
            if name not in WEIGHTED and self.target is None:
                raise InputError(f"{name} needs a policy: 'target_prob' alone is not enough.")
            if name not in ("dm", "ensemble", "dualdice", "gendice") and self._is_point_mass:
                raise InputError(f"{name} needs a density, and a deterministic policy has none.")
        if "cop_td" in chosen and len(chosen) > 1:
            raise InputError(
                "cop_td values the policy started from the log's own states, which is another "
                "estimand than that of the others. Ask for it alone."
            )
        return chosen

    def estimate(self, name: str) -> ope.Estimate | None:
        """None if the log and the target do not give what the estimator needs."""
        gamma, target = self.gamma, self.target
        if name in WEIGHTED:
            return WEIGHTED[name](self.weights, gamma=gamma) if self.weights else None
        if target is None:
            return None
        if name == "dm":
            if self.q is not None and self.values:
                return ope.direct_method(self.values)
            fit = self.model or self.fqe
            return fit.estimate if fit else None
        if name == "ensemble":
            return self.simulated.estimate
        if name == "forward" or name in LEARNED:
            return self._marginal(name, target)
        if self.weights is None:
            return None
        if name == "mrdr":
            values = ope.cross_fit_mrdr(self.weights, target, self.rng("folds"), gamma=gamma)
            return ope.doubly_robust(self.weights, values, gamma=gamma)
        if name == "magic" and self.model and self.q is None:
            # MAGIC leans on the critic itself, so it gets one without the bias of shrinkage.
            values = ope.cross_fit_model(
                self.log, target, self.rng("folds"), gamma=gamma, horizon=self.horizon, shrinkage=0
            )
            return ope.magic(self.weights, values, gamma=gamma)
        return HYBRID[name](self.weights, self.values, gamma=gamma) if self.values else None

    def _marginal(self, name: str, target: Policy) -> ope.Estimate:
        log, gamma = self.log_with_probs, self.gamma
        if name == "forward" and not log.is_tabular:
            raise InputError("forward needs discrete states and actions; try forward_sampled.")
        if name == "forward" and self.horizon == "episode":
            return ope.marginal_is(log, target, gamma=gamma)
        if name == "forward":
            ratios = ope.solve_forward(log, target, gamma=gamma)
        else:
            options = {"steps": self._steps} if self._steps else {}
            ratios = LEARNED[name](log, target, self.rng(name), gamma=gamma, **options)
        values = None if name == "cop_td" else self.values
        return ope.ratio_estimate(log, ratios, gamma=gamma, values=values)

    @property
    def _is_point_mass(self) -> bool:
        return isinstance(self.target, ContinuousPolicy) and not self.target.has_density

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
