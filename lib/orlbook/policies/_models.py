"""A fitted scikit-learn-style model as a policy: it predicts the action from the state."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook.fitting import one_hot
from orlbook.logs import Column, Log, Space, positions
from orlbook.policies._functions import from_function
from orlbook.policies._policy import DiscretePolicy, Policy


def is_model(policy: Any) -> bool:
    return not isinstance(policy, Policy | type) and callable(getattr(policy, "predict", None))


def from_model(model: Any, log: Log) -> Policy:
    """A classifier is deployed by `predict`, and sampled by `predict_proba`."""
    log.states()
    assert log.state_space is not None
    if log.discrete_actions and hasattr(model, "classes_"):
        return _Classifier(model, log.state_space, greedy=False)
    space = log.state_space
    policy = from_function(lambda x: model.predict(_inputs(model, x, space)), log)
    policy.source = _name(model)
    return policy


class _Classifier(DiscretePolicy):
    state_space: Space
    action_labels: np.ndarray
    deploys_mode = True

    def __init__(self, model: Any, space: Space, *, greedy: bool) -> None:
        self._model, self._greedy, self.source = model, greedy, _name(model)
        self.state_space, self.action_labels = space, np.asarray(model.classes_)

    def probs(self, state: Tensor) -> Tensor:
        x = _inputs(self._model, self.state_space.to_frame(state), self.state_space)
        if self._greedy:
            codes = positions(np.asarray(self._model.predict(x)), self.action_labels)
            return (
                one_hot(torch.as_tensor(codes), len(self.action_labels)).to(state.device).double()
            )
        if not hasattr(self._model, "predict_proba"):
            raise InputError(f"{self.source} has no predict_proba, so it cannot be sampled")
        return torch.tensor(np.asarray(self._model.predict_proba(x), float), device=state.device)

    def deterministic(self) -> DiscretePolicy:
        return _Classifier(self._model, self.state_space, greedy=True)

    def _probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        """Where its first choice is forbidden, it takes the likeliest of the others."""
        probs = super()._probs_among(state, permitted)
        if not (self._greedy and hasattr(self._model, "predict_proba")):
            return probs
        soft = _Classifier(self._model, self.state_space, greedy=False)
        best = soft.probs(state).masked_fill(~permitted, -1).argmax(-1)
        return torch.where(probs.any(-1, True), probs, one_hot(best, probs.shape[1]) * permitted)


def _inputs(model: Any, states: Any, space: Space) -> Any:
    """The columns that the model was fitted on, if it remembers them, or else an array of all."""
    frame = states
    if not isinstance(states, pd.DataFrame):
        frame = pd.DataFrame(np.asarray(states).reshape(len(states), -1), columns=space.names)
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
