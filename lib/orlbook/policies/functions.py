"""Users' functions as policies. A function takes a table of states, as the log has them."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook._utils.sampling import check_distributions
from orlbook.fitting.networks import one_hot
from orlbook.logs.labels import positions
from orlbook.logs.log import Log
from orlbook.policies.answers import Answers, Rule
from orlbook.policies.constant import logged_actions
from orlbook.policies.continuous import GaussianPolicy
from orlbook.policies.interface import DiscretePolicy, Policy
from orlbook.policies.observations import Observations, named_tensor, observations_of


def from_function(function: Callable[[Any], Any], log: Log) -> Policy:
    """For discrete actions it returns probabilities or labels; for continuous ones, the actions."""
    log.states()
    space, name = log.state_space, getattr(function, "__name__", "<lambda>")
    assert space is not None
    source = "the policy" if name == "<lambda>" else f"the policy {name}"
    return from_rule(lambda x, cells: function(observations_of(x, space, cells)), log, source)


def from_gaussian(policy: GaussianPolicy, log: Log) -> Policy:
    """Its mean gets the log's tensor, which answers to the columns' names too."""
    assert log.state_space is not None
    names = log.state_space.names

    def rule(x: Tensor, cells: Any) -> Any:
        return policy.mean(named_tensor(x, names, cells))

    return _Amounts(rule, log, policy.source, by_row=False, std=policy.std)


def from_rule(
    rule: Rule, log: Log, source: str, *, by_row: bool = False, labels: np.ndarray | None = None
) -> Policy:
    """`labels` are the actions that the rule can take, if they are not just the logged ones."""
    if log.discrete_actions:
        return _Choices(rule, log, source, by_row=by_row, labels=labels)
    return _Amounts(rule, log, source, by_row=by_row, std=0.0)


class _Asked(Policy):
    """A policy that holds the answers of a user's code."""

    def __init__(self, rule: Rule, log: Log, source: str, *, by_row: bool) -> None:
        self.source, self._log = source, log
        self.state_labels, self.state_space = log.state_labels, log.state_space
        self.answers: Any = Answers(log, rule, self._read, source, by_row=by_row)

    @abstractmethod
    def _read(self, output: Observations) -> Tensor:
        """What the code returned, as [n] action numbers or [n, k] floats."""

    def act(self, observations: Any, **options: Any) -> Any:
        """Another table gets a call of its own."""
        twin = copy(self)
        twin.answers = self.answers.ask
        return Policy.act(twin, observations, **options)

    def export(self, path: str | PathLike[str]) -> None:
        raise InputError(f"{self.source} cannot be exported, since it is Python code.")


class _Amounts(_Asked, GaussianPolicy):
    def __init__(self, rule: Rule, log: Log, source: str, *, by_row: bool, std: Any) -> None:
        _Asked.__init__(self, rule, log, source, by_row=by_row)
        GaussianPolicy.__init__(self, self.answers, std)

    def mode(self, state: Tensor) -> Tensor:
        return self.answers(state)

    def _read(self, output: Observations) -> Tensor:
        space = self._log.action_space
        if isinstance(output, pd.DataFrame) and len(space.columns) > 1:
            output = space.from_frame(output, reader=self._log.source).numpy()
        amounts = _floats(output, self.source).reshape(len(output), -1)
        if not amounts.isfinite().all():
            raise InputError(f"{self.source} returned an action that is missing or infinite")
        return amounts


class _Choices(_Asked, DiscretePolicy):
    """Columns are the action numbers, the log's labels in sorted order, or a DataFrame's own."""

    def __init__(
        self, rule: Rule, log: Log, source: str, *, by_row: bool, labels: np.ndarray | None
    ) -> None:
        self.action_labels = labels
        self._gives_labels: bool | None = None
        super().__init__(rule, log, source, by_row=by_row)

    def probs(self, state: Tensor) -> Tensor:
        if self._gives_labels and self.action_labels is not None:
            return one_hot(self.answers(state), len(self.action_labels)).double()
        return self.answers(state)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        if self._gives_labels:
            return (self.answers(state) == action).double().log()
        return super().log_prob(state, action)

    def _read(self, output: Observations) -> Tensor:
        """The first output settles what the others are taken for."""
        if self._gives_labels is None:
            self._gives_labels = self._are_labels(output)
            if self.action_labels is None:
                self.action_labels = self._labels_of(output)
        return self._chosen(output) if self._gives_labels else self._chances(output)

    def _are_labels(self, output: Observations) -> bool:
        log, first = self._log, np.asarray(output[:2], object)
        if first.ndim != 2 or not all(isinstance(x, Real | np.bool_) for x in first.flat):
            return True
        if isinstance(output, pd.DataFrame):
            return set(output.columns) == set(log.action_space.names)
        actions = logged_actions(log) if self.action_labels is None else self.action_labels
        return len(log.action_space.columns) == first.shape[1] != len(actions)

    def _labels_of(self, output: Observations) -> np.ndarray | None:
        if self._gives_labels:
            return logged_actions(self._log)
        if isinstance(output, pd.DataFrame):
            return np.array(output.columns.tolist(), dtype=output.columns.to_numpy().dtype)
        return self._log.action_labels

    def _chances(self, output: Observations) -> Tensor:
        probs, labels = _floats(output, self.source), self.action_labels
        if probs.ndim != 2 or (labels is not None and probs.shape[1] != len(labels)):
            columns = "each action" if labels is None else f"each of {labels.tolist()}"
            raise InputError(
                f"{self.source} must return a column of probabilities for {columns}, "
                f"got the shape {list(probs.shape)}"
            )
        check_distributions(f"{self.source}: the row ", probs)
        return probs / probs.sum(-1, keepdim=True)

    def _chosen(self, output: Observations) -> Tensor:
        labels, space = self.action_labels, self._log.action_space
        assert labels is not None
        if isinstance(output, pd.DataFrame):
            places = space.find(list(output.columns), reader="an action")
            output = output.iloc[:, places].to_numpy(object)
        if output[:1].size != labels[:1].size:
            raise InputError(
                f"{self.source} must return a value for each of {space.names}, or a column of "
                f"probabilities for each action; got the shape {list(output.shape)}"
            )
        rows = output.reshape(-1, *labels.shape[1:])
        if ((codes := positions(rows, labels)) < 0).any():
            wrong = rows[codes < 0].tolist()[0]
            raise InputError(
                f"{self.source} returned {wrong!r}, and {self._log.source} never has that action. "
                "It must return actions, or a column of probabilities for each. "
                + suggest(str(wrong), map(str, labels.tolist()))
            )
        return torch.as_tensor(codes).long()


def _floats(output: Observations, source: str) -> Tensor:
    try:
        return torch.as_tensor(np.array(output, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must return an array of numbers: {error}") from error
