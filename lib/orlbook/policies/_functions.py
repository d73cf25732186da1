"""Users' functions as policies. A function takes a NumPy batch of states, as the log has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._sampling import check_distributions
from orlbook.logs import Log
from orlbook.policies._policy import DiscretePolicy, GaussianPolicy, Policy

Function = Callable[[np.ndarray], Any]


def from_function(function: Function, log: Log) -> Policy:
    """For discrete actions it returns probabilities; for continuous ones, the actions."""
    if log.discrete_actions:
        return _FunctionPolicy(function, log)

    def actions(state: Tensor) -> Tensor:
        return _tensor(function(observations_of(state, log.state_labels)), state)

    policy = GaussianPolicy(actions, 0.0)
    policy.state_labels = log.state_labels
    return policy


class _FunctionPolicy(DiscretePolicy):
    """Columns are the action numbers, the log's labels in sorted order, or a DataFrame's own."""

    def __init__(self, function: Function, log: Log) -> None:
        self._function, self.state_labels = function, log.state_labels
        probe = function(observations_of(log.states()[0][:2], self.state_labels))
        named = isinstance(probe, pd.DataFrame)
        self.action_labels = probe.columns.to_numpy() if named else log.action_labels

    def probs(self, state: Tensor) -> Tensor:
        probs = _tensor(self._function(observations_of(state, self.state_labels)), state)
        labels = self.action_labels
        if probs.ndim != 2 or (labels is not None and probs.shape[1] != len(labels)):
            columns = "each action" if labels is None else f"each of {labels.tolist()}"
            raise InputError(
                f"the policy function must return a column of probabilities for {columns}, "
                f"got the shape {list(probs.shape)}"
            )
        check_distributions("the policy function's row ", probs)
        return probs / probs.sum(-1, keepdim=True)


def observations_of(state: Tensor, labels: np.ndarray | None) -> np.ndarray:
    values = state.cpu().numpy()
    return values.copy() if labels is None else labels[values]


def _tensor(output: Any, state: Tensor) -> Tensor:
    values = (
        output.detach() if isinstance(output, Tensor) else torch.tensor(np.asarray(output, float))
    )
    if values.ndim == 0 or len(values) != len(state):
        raise InputError(
            f"the policy function must return one row per state: it was given {len(state)} and "
            f"returned the shape {list(values.shape)}"
        )
    return values.to(state.device, torch.float64)
