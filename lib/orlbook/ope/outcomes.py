"""What each discrete action would have earned in each row, if the behavior policy then went on.

This is Q of the behavior policy, fitted by regression on the logged returns. With one step to an
episode it is the model of the reward, and so the Q of every target.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook.fitting.choices import LoggedChoices, check_dense
from orlbook.fitting.folds import N_FOLDS, Folds
from orlbook.fitting.model_selection import choose_regressor
from orlbook.fitting.networks import in_chunks, one_hot
from orlbook.fitting.user_models import Classifier, Regressor, check_model, fitted, predictions
from orlbook.logs import Log
from orlbook.ope.behavior import BehaviorModel
from orlbook.ope.critics import FQEResult, returns_to_go
from orlbook.ope.estimate import Estimate
from orlbook.ope.values import Values
from orlbook.policies import DiscretePolicy
from orlbook.policies.views import with_masks_in_states

_COMPARED_ROWS, _LEARNED_ROWS = 2000, 200_000
_LEAST_PROB = 0.01


class Outcomes:
    """It depends on the log alone. Actions are numbered as in `data`.

    Attributes:
        q: [R, A], each row's from fits that never saw its episode, averaged over several splits.
    """

    def __init__(
        self, log: Log, rng: np.random.Generator, *, gamma: float, model: Regressor | None = None
    ) -> None:
        self.data = data = LoggedChoices(log)
        check_dense(log, data.n_actions, one_hot=True)
        self.returns, repeats = returns_to_go(log, gamma), 1
        y, rows = self.returns.double().cpu().numpy(), torch.arange(log.n_steps, device=log.device)
        if model is None:
            some, size = data.some_rows(), data.encoder.size
            x, actions = self._inputs(None, some), slice(size, size + data.n_actions)
            own = y[some.cpu().numpy()]
            _, model, repeats = choose_regressor(x, own, data.units(some), actions)
        check_model("value_model", model, "fit", "predict")
        self._model = model
        self.q = torch.zeros(log.n_steps, data.n_actions, dtype=torch.float64, device=log.device)
        self._compared, self._by_fold = rows[:: 1 + len(rows) // _COMPARED_ROWS], []
        for repeat in range(repeats):
            folds = Folds(log, N_FOLDS, rng)
            for fold in range(folds.count):
                others = folds.outside(fold)
                others = others[:: 1 + len(others) // _LEARNED_ROWS]
                fit = fitted(model, self._inputs(model, others), y[others.cpu().numpy()])
                self.q[folds.rows(fold)] += self._predict(fit, folds.rows(fold)) / repeats
                if repeat == 0:
                    self._by_fold.append(self._predict(fit, self._compared))

    def against(self, log: Log, target: DiscretePolicy) -> FQEResult:
        """For one-step episodes. `log` has the same rows, numbered for `target`.

        An action that was never logged is given the mean of the others.
        """
        known = log.action[self.data.examples]
        wanted = in_chunks(lambda x: target.probs(x)[:, known], log.states()[0], dim=0).double()
        wanted += (1 - wanted.sum(-1, keepdim=True)) / len(known)
        v = (wanted * self.q).sum(-1).to(log.reward)
        q = self.q.gather(1, self.data.action[:, None])[:, 0].to(v)
        means = (torch.stack(self._by_fold) * wanted[self._compared]).sum(-1).mean(-1)
        jackknife = float(means.std(correction=0)) * math.sqrt(len(means) - 1)
        estimate = Estimate(v.mean(), v, fit_error=jackknife, n_fits=len(means))
        return FQEResult(estimate, Values(log, q, v), means[None].to(v), True)

    def _predict(self, fit: Regressor, rows: Tensor) -> Tensor:
        def of_every_action(part: Tensor) -> Tensor:
            actions = torch.arange(self.data.n_actions, device=part.device)
            x = self._inputs(
                self._model, part.repeat_interleave(len(actions)), actions.repeat(len(part))
            )
            values = predictions("value_model", fit.predict(x), len(x))
            return torch.as_tensor(values, device=part.device).view(len(part), -1)

        return torch.cat([of_every_action(x) for x in rows.split(1 + 2**15 // self.data.n_actions)])

    def _inputs(self, model: Regressor | None, rows: Tensor, action: Tensor | None = None) -> Any:
        data, log = self.data, self.data.log
        action = data.action[rows] if action is None else action
        more = [one_hot(action, data.n_actions)]
        if log.max_length > 1:
            more.append(log.t[rows, None] * (3.5 / log.max_length) - 1.75)
        return data.inputs_for(model, rows, *more, action=log.action[data.examples][action])


def action_scores(
    log: Log,
    rng: np.random.Generator,
    *,
    gamma: float,
    behavior_model: Classifier | None = None,
    value_model: Regressor | None = None,
) -> tuple[Tensor, Tensor]:
    """Doubly robust scores of every discrete action in every row, to learn a policy from.

        score(s, a) = Q(s, a) + 1[a = A] (G - Q(s, A)) / pi_b(A|s)

    G is the discounted return from the row on, and Q its cross-fitted regression. The mean score
    of a policy's actions estimates its value if episodes have one step. Otherwise the scores of
    one row differ as the behavior policy's advantages do, which supports one step of improvement.
    Propensities count as at least 0.01: for choosing, a little bias is worth the variance.

    Args:
        log: With discrete actions, and at least two episodes or groups.
        rng: For the folds.
        gamma: The discount.
        behavior_model: A classifier, for a log without propensities. By default one is chosen.
        value_model: A regressor for Q. By default one is chosen.

    Returns:
        [R, A] scores, and the [A] codes in `log.action` that their columns stand for.

    Raises:
        InputError: If the actions are continuous, or the log cannot be split.
    """
    if not log.discrete_actions:
        raise InputError(f"scores are for discrete actions, and {log.source} has continuous ones")
    if log.state is None:
        only = torch.zeros_like(log.action)
        log = replace(log, state=only, next_state=only)
    log = with_masks_in_states(log)
    fit, probs = Outcomes(log, rng, gamma=gamma, model=value_model), log.behavior_prob
    if probs is None:
        probs = BehaviorModel(log, rng, model=behavior_model, choose=True).probs
    logged = fit.data.action[:, None]
    residual = fit.returns - fit.q.gather(1, logged)[:, 0]
    weighted = residual / probs.clamp(min=_LEAST_PROB)
    return fit.q.scatter_add(1, logged, weighted[:, None]), log.action[fit.data.examples]
