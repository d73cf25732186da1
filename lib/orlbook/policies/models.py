"""A fitted scikit-learn-style model as a policy: it predicts the action from the state."""

import math
import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_actions
from orlbook.logs.labels import positions
from orlbook.logs.log import Log
from orlbook.logs.space import Column, Space
from orlbook.policies.functions import from_rule
from orlbook.policies.interface import Policy

# Where scikit-learn, CatBoost, LightGBM and XGBoost keep the names of a model's columns.
_NAMES = ("feature_names_in_", "feature_names_", "feature_name_", "feature_names", "feature_name")


def is_model(policy: Any) -> bool:
    return not isinstance(policy, Policy | type) and callable(getattr(policy, "predict", None))


def is_classifier(model: Any, log: Log) -> bool:
    return log.discrete_actions and hasattr(model, "classes_")


def from_model(model: Any, log: Log, *, stochastic: bool = False) -> Policy:
    """A classifier is deployed by `predict`, and sampled by `predict_proba`.

    Where a mask forbids what it predicts, it takes the likeliest of the other actions.
    """
    labels = _actions(model, log) if is_classifier(model, log) else None
    has_chances = labels is not None and hasattr(model, "predict_proba")
    ranks = has_chances and bool(log.masks) and not stochastic

    def rule(_: Any, cells: Any) -> Any:
        inputs = _inputs(model, cells())
        if labels is None:
            return model.predict(inputs)
        if stochastic:
            return pd.DataFrame(_chances(model, inputs, labels))
        chosen = np.asarray(model.predict(inputs)).reshape(len(inputs), -1)
        _check_outputs(model, log, chosen.shape[1])
        if not ranks:
            return pd.DataFrame(chosen, columns=log.action_space.names)
        # What it predicts comes first, and no action is ruled out.
        scores = _chances(model, inputs, labels) + 1e-12
        scores[np.arange(len(inputs)), positions(chosen.reshape(-1, *labels.shape[1:]), labels)] = 2
        return pd.DataFrame(scores / scores.sum(1, keepdims=True))

    policy = from_rule(rule, log, _name(model), by_row=True, labels=labels)
    return policy.deterministic() if ranks else policy


def _actions(model: Any, log: Log) -> np.ndarray:
    """Every combination of classes. A model has an output for each action column, in its order."""
    columns, classes = log.action_space.columns, [np.asarray(x) for x in model.classes_]
    if not classes[0].ndim:  # A multilabel model lists its outputs, each of which is 0 or 1.
        multilabel = len(columns) > 1 and np.array_equal(classes, range(len(columns)))
        classes = [np.arange(2)] * len(columns) if multilabel else [np.asarray(model.classes_)]
    _check_outputs(model, log, len(classes))
    for column, own in zip(columns, classes, strict=True):
        if column.labels is not None and (positions(own, column.labels) < 0).all():
            raise InputError(
                f"{_name(model)} predicts {own.tolist()[:5]} for {column.name!r}, which "
                f"{log.source} never has there. It must predict the log's own labels, for "
                f"{log.action_space.names} in that order."
            )
    if len(classes) == 1:
        return classes[0]
    size = math.prod(map(len, classes))
    check_actions(_name(model), n_actions=size, n_rows=log.n_steps, by_network=True)
    return np.array([*product(*(x.tolist() for x in classes))], object)


def _check_outputs(model: Any, log: Log, count: int) -> None:
    if count != len(names := log.action_space.names):
        raise InputError(
            f"an action of {log.source} is {names}, and {_name(model)} predicts {count} columns."
        )


def _chances(model: Any, inputs: Any, labels: np.ndarray) -> np.ndarray:
    """[n, A]. With several outputs, each is drawn on its own."""
    if not hasattr(model, "predict_proba"):
        raise InputError(f"{_name(model)} has no predict_proba, so it cannot be sampled")
    parts = model.predict_proba(inputs)
    if labels.ndim == 1 and np.ndim(parts) == 2:
        parts = [parts]
    elif not isinstance(parts, list):  # each output's chance of its second class
        parts = [np.column_stack([1 - p, p]) for p in np.asarray(parts).T]
    joint = np.ones((len(inputs), 1))
    for part in parts:
        joint = (joint[:, :, None] * np.asarray(part, float)[:, None]).reshape(len(inputs), -1)
    if joint.shape[1] != len(labels):
        raise InputError(f"{_name(model)} does not give a probability for each of its classes")
    return joint


def _inputs(model: Any, frame: pd.DataFrame) -> Any:
    """The columns that the model was fitted on, if it remembers them, or else all, in order."""
    found = next((x for name in _NAMES if (x := getattr(model, name, None)) is not None), ())
    names = [str(name) for name in (found() if callable(found) else found)]
    # Fitted on an array, some libraries make names up.
    numbered = all(re.fullmatch(f"(Column_|f)?{i}", name) for i, name in enumerate(names))
    if not numbered or (names and set(names) <= set(frame.columns)):
        places = Space(tuple(map(Column, names))).find(list(frame.columns), reader=_name(model))
        return frame.iloc[:, places].set_axis(names, axis=1)
    if (width := len(names) or getattr(model, "n_features_in_", 0)) not in (0, frame.shape[1]):
        raise InputError(
            f"{_name(model)} takes {width} columns, and a state has {list(frame.columns)}. Fit it "
            "on a DataFrame, and they are matched by name."
        )
    return frame.set_axis(names, axis=1) if names else frame.to_numpy()


def _name(model: Any) -> str:
    return f"the {type(model).__name__}"
