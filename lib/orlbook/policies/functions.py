"""Users' functions as policies. A function takes a batch of states, as the log has them."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook._utils.sampling import check_distributions
from orlbook.fitting.networks import one_hot
from orlbook.logs import Log, Space
from orlbook.logs.labels import positions
from orlbook.logs.space import own_frame
from orlbook.policies.constant import logged_actions
from orlbook.policies.policy import DiscretePolicy, GaussianPolicy, Policy

Function = Callable[[Any], Any]
_READER = "the policy function"


def from_function(function: Function, log: Log) -> Policy:
    """For discrete actions it returns probabilities or labels; for continuous ones, the actions."""
    log.states()
    space = log.state_space
    assert space is not None
    return from_rule(lambda state: function(observations_of(state, space)), log)


def from_rule(rule: Callable[[Tensor], Any], log: Log) -> Policy:
    """As `from_function`, for one that takes the log's tensor of states."""
    state, space = log.states()[0], log.state_space
    if log.discrete_actions:
        return _FunctionPolicy(rule, log, rule(state[:2]))

    def actions(state: Tensor) -> Tensor:
        output = rule(state)
        if isinstance(output, pd.DataFrame) and len(log.action_space.columns) > 1:
            output = log.action_space.from_frame(output, reader=log.source)
        return _tensor(output, state)

    policy = GaussianPolicy(actions, 0.0)
    policy.state_labels, policy.state_space = log.state_labels, space
    return policy


class _FunctionPolicy(DiscretePolicy):
    """Columns are the action numbers, the log's labels in sorted order, or a DataFrame's own."""

    state_space: Space

    def __init__(self, function: Function, log: Log, probe: Any) -> None:
        assert log.state_space is not None
        self._function, self._log_source, self._actions = function, log.source, log.action_space
        self.state_labels, self.state_space = log.state_labels, log.state_space
        self.action_labels, self._gives_labels = log.action_labels, self._are_labels(probe, log)
        if self._gives_labels:
            self.action_labels = logged_actions(log)
        elif isinstance(probe, pd.DataFrame):
            self.action_labels = np.array(
                probe.columns.tolist(), dtype=probe.columns.to_numpy().dtype
            )

    def probs(self, state: Tensor) -> Tensor:
        output, labels = self._function(state), self.action_labels
        if self._gives_labels:
            return self._chosen(output, state)
        probs = _tensor(output, state)
        if probs.ndim != 2 or (labels is not None and probs.shape[1] != len(labels)):
            columns = "each action" if labels is None else f"each of {labels.tolist()}"
            raise InputError(
                f"{_READER} must return a column of probabilities for {columns}, "
                f"got the shape {list(probs.shape)}"
            )
        check_distributions(f"{_READER}'s row ", probs)
        return probs / probs.sum(-1, keepdim=True)

    def _are_labels(self, probe: Any, log: Log) -> bool:
        rows, width = _array(probe), len(self._actions.columns)
        if rows.ndim != 2 or not all(isinstance(x, Real | np.bool_) for x in rows.flat):
            return True
        if isinstance(probe, pd.DataFrame):
            return set(probe.columns) == set(self._actions.names)
        return 1 < width == rows.shape[1] and width != len(logged_actions(log))

    def _chosen(self, output: Any, state: Tensor) -> Tensor:
        labels = self.action_labels
        assert labels is not None
        if isinstance(output, pd.DataFrame):
            output = output.iloc[:, self._actions.find(list(output.columns), reader="an action")]
        rows = _array(output)
        _check_rows(rows.shape, state)
        if rows[:1].size != labels[:1].size:
            raise InputError(
                f"{_READER} must return a value for each of {self._actions.names}, or a column of "
                f"probabilities for each action; got the shape {list(rows.shape)}"
            )
        rows = rows.reshape(-1, *labels.shape[1:])
        if ((codes := positions(rows, labels)) < 0).any():
            wrong = rows[codes < 0].tolist()[0]
            raise InputError(
                f"{_READER} returned {wrong!r}, and {self._log_source} never has that action. It "
                "must return actions, or a column of probabilities for each. "
                + suggest(str(wrong), map(str, labels.tolist()))
            )
        return one_hot(torch.as_tensor(codes, device=state.device), len(labels)).double()


def observations_of(x: Tensor, space: Space) -> np.ndarray | pd.DataFrame:
    """States or actions as a user's function gets them: a DataFrame if no array can hold them."""
    if space.is_mixed or (space.discrete and len(space.columns) > 1):
        return own_frame(x, space)
    values = x.cpu().numpy()
    values = values.copy() if space.labels is None else space.labels[values]
    if not space.is_named:
        return values
    named = values.view(_NamedArray)
    named._origin = x, space
    return named


class _NamedArray(np.ndarray):
    """`x[:, 0]` gives the log's numbers, and `x["age"]` or `x.age` the table's own column."""

    _origin: tuple[Tensor, Space] | None = None

    def __getitem__(self, key: Any) -> Any:
        names = [key] if isinstance(key, str) else key
        by_name = isinstance(names, list) and names and all(isinstance(x, str) for x in names)
        if not (by_name and self._origin):
            return np.asarray(self)[key]
        x, space = self._origin
        for name in set(names) - set(space.names):
            raise InputError(f"a state has no column {name!r}. {suggest(name, space.names)}")
        if not space.discrete:
            places = [space.names.index(name) for name in dict.fromkeys(names)]
            x, space = x[:, places], Space(tuple(space.columns[i] for i in places))
        return own_frame(x, space)[key]

    def __getattr__(self, name: str) -> Any:
        if self._origin and name in self._origin[1].names:
            return self[name]
        raise AttributeError(f"the states are a NumPy array, with no attribute or column {name!r}")

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def _array(output: Any) -> np.ndarray:
    if isinstance(output, Tensor):
        return output.detach().cpu().numpy()
    return output if isinstance(output, np.ndarray) else np.asarray(output, object)


def _tensor(output: Any, state: Tensor) -> Tensor:
    try:
        values = output.detach() if isinstance(output, Tensor) else np.array(output, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_READER} must return an array of numbers: {error}") from error
    _check_rows(values.shape, state)
    return torch.as_tensor(values).to(state.device, torch.float64)


def _check_rows(shape: tuple[int, ...], state: Tensor) -> None:
    if shape[:1] != (len(state),):
        raise InputError(
            f"{_READER} must return one row per state: it was given {len(state)} and "
            f"returned the shape {list(shape)}"
        )
