"""The default models for a small table: linear or boosted trees, chosen by cross-validation."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from orlbook.fitting.user_models import action_probs, fitted

_ROWS_TO_CHOOSE, _ROWS_TO_BOOST = 10_000, 300
_MOST_PRODUCTS = 1000
_FARTHEST = 4.0


class Chosen(NamedTuple):
    """A model that is not yet fitted, and how often its cross-fitting is worth repeating."""

    name: str
    model: Any
    repeats: int


def choose_classifier(x: np.ndarray, y: np.ndarray, units: np.ndarray) -> Chosen:
    """For [n] actions numbered from 0. Rows of one of `units` stay on one side of each split."""

    def loss(model: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        probs = action_probs(model, x[train], y[train], y.max() + 1)(x[test])
        return -np.log(probs[np.arange(len(test)), y[test]].clip(1 / len(y)))

    squares = _curved(x)
    return _simplest(_candidates(_Logistic([]), _Logistic(squares), len(x), squares), loss, units)


def choose_regressor(x: np.ndarray, y: np.ndarray, units: np.ndarray, actions: slice) -> Chosen:
    """`actions` are the one-hot columns of x. The linear models give each action its own slopes."""

    def loss(model: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return (fitted(model, x[train], y[train]).predict(x[test]) - y[test]) ** 2

    squares = _curved(x)
    linear = _Ridge([], actions), _Ridge(squares, actions)
    return _simplest(_candidates(*linear, len(x), squares), loss, units)


def _candidates(linear: Any, quadratic: Any, n_rows: int, squares: list[int]) -> list[Chosen]:
    repeats = int(np.clip(10_000 // n_rows, 1, 5))
    found = [Chosen("linear", linear, repeats)]
    found += [Chosen("quadratic", quadratic, repeats)] * bool(squares)
    boosted = _Boosted(classify=isinstance(linear, _Logistic))
    twice = 1 + (repeats == 5)
    return found + [Chosen("boosted trees", boosted, twice)] * (n_rows >= _ROWS_TO_BOOST)


def _simplest(
    candidates: Sequence[Chosen], loss: Callable[..., np.ndarray], units: np.ndarray
) -> Chosen:
    """The first that is within a standard error of the best. No seed plays a part in the choice.

    After each of three folds, those that are two standard errors behind drop out.
    """
    rng, (distinct, unit) = np.random.default_rng(0), np.unique(units, return_inverse=True)
    if len(candidates) == 1 or len(distinct) < 3:
        return candidates[0]
    rows = rng.permutation(len(units))[:_ROWS_TO_CHOOSE]
    fold = rng.permutation(len(distinct))[unit[rows]] % 3
    splits = [(rows[fold != k], rows[fold == k]) for k in np.unique(fold)]
    if len(splits) < 2:
        return candidates[0]
    losses = np.zeros((len(candidates), 0))
    for split, errors in zip(splits, [2] * (len(splits) - 1) + [1], strict=True):
        losses = np.hstack([losses, [loss(x.model, *split) for x in candidates]])
        excess = losses - losses[losses.mean(1).argmin()]
        close = excess.mean(1) <= errors * excess.std(1) / losses.shape[1] ** 0.5
        candidates, losses = list(compress(candidates, close)), losses[close]
        if len(candidates) == 1:
            break
    return candidates[0]


def _curved(x: np.ndarray) -> list[int]:
    """The columns that take more than two values."""
    between = (x > x.min(0)) & (x < x.max(0))
    return np.flatnonzero(between.any(0)).tolist()


def _with_squares(x: np.ndarray, squares: list[int]) -> np.ndarray:
    """Inputs are standardized. A square of an outlier would decide its own prediction."""
    return np.hstack([x, x[:, squares].clip(-_FARTHEST, _FARTHEST) ** 2 - 1])


class _Logistic:
    def __init__(self, squares: list[int]) -> None:
        self._squares = squares

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression

        self._fit = LogisticRegression(max_iter=1000).fit(_with_squares(x, self._squares), y)

    def predict_proba(self, x: np.ndarray) -> Any:
        return self._fit.predict_proba(_with_squares(x, self._squares))


class _Ridge:
    """Shared slopes, and each action's departure from them, which is shrunk harder."""

    def __init__(self, squares: list[int], actions: slice) -> None:
        self._squares, self._actions = squares, actions

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn.linear_model import Ridge, RidgeCV

        model = RidgeCV(alphas=np.logspace(-2, 4, 7)) if len(x) > 2 else Ridge()
        self._fit = model.fit(self._design(x), y)

    def predict(self, x: np.ndarray) -> Any:
        return self._fit.predict(self._design(x))

    def _design(self, x: np.ndarray) -> np.ndarray:
        action = x[:, self._actions]
        rest = np.delete(_with_squares(x, self._squares), self._actions, 1)
        if rest.shape[1] * action.shape[1] > _MOST_PRODUCTS:
            return np.hstack([rest, 3 * action])
        products = (rest[:, None] * action[..., None]).reshape(len(x), -1)
        return np.hstack([rest, 3 * action, products / 2])


class _Boosted:
    """It stops when a fifth of its rows, held out, stop improving. One thread is fastest here."""

    def __init__(self, *, classify: bool) -> None:
        self._classify = classify

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from sklearn import ensemble

        held = np.random.default_rng(0).random(len(x)) < 0.2
        kind = ensemble.HistGradientBoostingRegressor
        if self._classify:
            kind = ensemble.HistGradientBoostingClassifier
            held[np.unique(y, return_index=True)[1]] = False
        options = {"max_iter": 200, "max_leaf_nodes": 8, "max_bins": 63, "l2_regularization": 1}
        model = kind(learning_rate=0.25, early_stopping=True, n_iter_no_change=4, **options)
        with _one_thread():
            self._fit = model.fit(x[~held], y[~held], X_val=x[held], y_val=y[held])

    def predict(self, x: np.ndarray) -> Any:
        with _one_thread():
            return self._fit.predict(x)

    def predict_proba(self, x: np.ndarray) -> Any:
        with _one_thread():
            return self._fit.predict_proba(x)


@cache
def _threads() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread() -> Any:
    return _threads().limit(limits=1, user_api="openmp")
