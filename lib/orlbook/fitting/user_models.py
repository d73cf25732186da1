"""What a user's own model must offer. Those of scikit-learn, LightGBM and XGBoost do."""

from typing import Any, Protocol, TypeVar

import numpy as np

from orlbook._utils.errors import InputError


class Classifier(Protocol):
    """A model of the behavior policy. A fresh copy is fitted outside each fold."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> Any:
        """Learn.

        Args:
            x: [n, d] states, as an `Encoder` gives them.
            y: [n] actions, numbered from 0 with none left out.

        Returns:
            Anything: it is ignored.
        """

    def predict_proba(self, x: np.ndarray, /) -> Any:
        """Predict.

        Args:
            x: [n, d] states.

        Returns:
            [n, A] probabilities, a column for each number in `y`.
        """


class Regressor(Protocol):
    """A model of Q. A fresh copy is fitted for each fold and each Bellman backup."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> Any:
        """Learn.

        Args:
            x: [n, d] encoded states, then actions, then the time if there is a time limit.
            y: [n] targets.

        Returns:
            Anything: it is ignored.
        """

    def predict(self, x: np.ndarray, /) -> Any:
        """Predict.

        Args:
            x: [n, d], as for `fit`.

        Returns:
            [n] values.
        """


Model = TypeVar("Model", Classifier, Regressor)


def check_model(name: str, model: Any, *methods: str) -> None:
    if isinstance(model, type):
        raise InputError(f"{name} must be a model, not its class: write {model.__name__}()")
    if lacking := [method for method in methods if not callable(getattr(model, method, None))]:
        raise InputError(f"{name} needs the method {lacking[0]}, as in scikit-learn; got {model!r}")


def fitted(model: Model, x: np.ndarray, y: np.ndarray) -> Model:
    """A copy that has forgotten any earlier fit. The user's own object is never changed."""
    from sklearn.base import clone

    fresh: Model = clone(model, safe=False)
    fresh.fit(x, y)
    return fresh


def predictions(name: str, output: Any, *shape: int) -> np.ndarray:
    values = np.asarray(output, float)
    if values.size != np.prod(shape) or len(values) != shape[0] or not np.isfinite(values).all():
        raise InputError(
            f"{name} must predict {list(shape)} finite numbers, and gave {list(values.shape)} "
            f"of which {np.count_nonzero(~np.isfinite(values))} are not finite"
        )
    return values.reshape(shape)
