"""A fitted scikit-learn-style model as a policy: it predicts the action from the state."""

import math
from copy import copy
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_actions
from orlbook.fitting.networks import one_hot
from orlbook.logs import Column, Log, Space
from orlbook.logs.labels import positions
from orlbook.logs.space import own_frame
from orlbook.policies.functions import from_rule
from orlbook.policies.policy import DiscretePolicy, Policy


def is_model(policy: Any) -> bool:
    return not isinstance(policy, Policy | type) and callable(getattr(policy, "predict", None))


def from_model(model: Any, log: Log) -> Policy:
    """A classifier is deployed by `predict`, and sampled by `predict_proba`."""
    log.states()
    assert log.state_space is not None
    if log.discrete_actions and hasattr(model, "classes_"):
        return _Classifier(model, log.state_space, _classes(model, log))
    space = log.state_space
    policy = from_rule(lambda x: model.predict(_inputs(model, x, space)), log)
    policy.source = _name(model)
    return policy


def _classes(model: Any, log: Log) -> list[np.ndarray]:
    """Those of each output. A model has one output for each column of the action, in its order."""
    space, columns = log.state_space, log.action_space.columns
    assert space is not None
    guess = model.predict(_inputs(model, log.states()[0][:1], space))
    if (width := np.size(guess)) != len(columns):
        raise InputError(
            f"an action of {log.source} has the columns {log.action_space.names}, and "
            f"{_name(model)} predicts {width}."
        )
    if np.ndim(model.classes_[0]):
        classes = list(map(np.asarray, model.classes_))
    else:  # A multilabel model lists its outputs, each of which is 0 or 1.
        classes = [np.asarray(model.classes_)] if width == 1 else [np.arange(2)] * width
    if width > 1:
        for column, own in zip(columns, classes, strict=True):
            if column.labels is not None and (positions(own, column.labels) < 0).all():
                raise InputError(
                    f"{_name(model)} predicts {own.tolist()[:5]} for {column.name!r}, which "
                    f"{log.source} never has there. Its outputs must be {log.action_space.names}, "
                    "in that order."
                )
        size = math.prod(map(len, classes))
        check_actions(_name(model), n_actions=size, n_rows=log.n_steps, by_network=True)
    return classes


class _Classifier(DiscretePolicy):
    """With several outputs, an action is any combination of classes, each drawn on its own."""

    state_space: Space
    action_labels: np.ndarray
    deploys_mode = True

    def __init__(self, model: Any, space: Space, classes: list[np.ndarray]) -> None:
        self._model, self._greedy, self.source = model, False, _name(model)
        self.state_space, self.action_labels = space, classes[0]
        if len(classes) > 1:
            self.action_labels = np.array([*product(*(x.tolist() for x in classes))], object)

    def probs(self, state: Tensor) -> Tensor:
        if not self._greedy:
            return self._chances(state)
        labels = self.action_labels
        chosen = np.asarray(self._model.predict(self._inputs(state)))
        codes = positions(chosen.reshape(-1, *labels.shape[1:]), labels)
        return one_hot(torch.as_tensor(codes), len(labels)).to(state.device).double()

    def deterministic(self) -> DiscretePolicy:
        twin = copy(self)
        twin._greedy = True
        return twin

    def _inputs(self, state: Tensor) -> Any:
        return _inputs(self._model, state, self.state_space)

    def _chances(self, state: Tensor) -> Tensor:
        if not hasattr(self._model, "predict_proba"):
            raise InputError(f"{self.source} has no predict_proba, so it cannot be sampled")
        parts = self._model.predict_proba(self._inputs(state))
        if self.action_labels.ndim == 1 and np.ndim(parts) == 2:
            parts = [parts]
        elif not isinstance(parts, list):  # each output's chance of its second class
            parts = [np.column_stack([1 - p, p]) for p in np.asarray(parts).T]
        joint = np.ones((len(state), 1))
        for part in parts:
            joint = (joint[:, :, None] * np.asarray(part, float)[:, None]).reshape(len(state), -1)
        if joint.shape[1] != len(self.action_labels):
            raise InputError(f"{self.source} does not give a probability for each of its classes")
        return torch.tensor(joint, device=state.device)

    def _probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        """Where its first choice is forbidden, it takes the likeliest of the others."""
        probs = super()._probs_among(state, permitted)
        if not (self._greedy and hasattr(self._model, "predict_proba")):
            return probs
        best = self._chances(state).masked_fill(~permitted, -1).argmax(-1)
        return torch.where(probs.any(-1, True), probs, one_hot(best, probs.shape[1]) * permitted)


def _inputs(model: Any, state: Tensor, space: Space) -> Any:
    """The columns that the model was fitted on, if it remembers them, or else an array of all."""
    frame = own_frame(state, space)
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        places = Space(tuple(map(Column, names))).find(space.names, reader=_name(model))
        return frame.iloc[:, places].set_axis(names, axis=1)
    if (width := getattr(model, "n_features_in_", frame.shape[1])) != frame.shape[1]:
        raise InputError(
            f"{_name(model)} takes {width} columns, and a state has {space.names}. Fit it on a "
            "DataFrame, and they are matched by name."
        )
    return frame.to_numpy()


def _name(model: Any) -> str:
    return f"the {type(model).__name__}"
