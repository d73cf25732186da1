"""Of many actions, the few that a leaf might take, so that no search holds all the scores."""

from collections.abc import Callable

import numpy as np

from orlbook.learners.trees.rankings import Rankings
from orlbook.learners.trees.search import Feature, Labels
from orlbook.ope.outcomes import Outcomes

Scores = Callable[[np.ndarray], np.ndarray]
_MOST_ACTIONS, _UNEXPLAINED, _ENTRIES = 64, 16, 2**20


class _Shortlist(Rankings):
    """The options are the first of `actions`, and the others follow them in a leaf's ranking."""

    def __init__(self, scores: np.ndarray, actions: list[int]) -> None:
        super().__init__(scores, None)
        self._actions = actions

    def ranking(self, option: int, rows: np.ndarray) -> tuple[int, ...]:
        first = [self._actions[x] for x in super().ranking(option, rows)]
        return *first, *self._actions[len(first) :]


def rankings_for(
    scores: Scores, fit: Outcomes, features: list[Feature], allowed: np.ndarray | None
) -> Rankings:
    """`scores` gives those of any rows of `fit`. Under masks, any action may be needed.

    The shortlist has the best constant action; those that stand out most, for their noise, on one
    side of some split; and those whose returns Q explains worst, as it does an interaction's.
    """
    n_rows, n_actions = len(fit.returns), fit.data.n_actions
    if n_actions <= _MOST_ACTIONS or allowed is not None:
        return Rankings(scores(np.arange(n_rows)), allowed)
    from scipy import sparse

    parts = np.array_split(np.arange(n_rows), min(1 + n_rows * n_actions // _ENTRIES, n_rows))
    totals, sums = np.zeros(n_actions), [np.zeros((x.size, n_actions)) for x in features]
    for rows in parts:
        part, ones = scores(rows), np.ones(len(rows))
        totals += part.sum(0)
        for feature, own in zip(features, sums, strict=True):
            places = feature.bins[rows], np.arange(len(rows))
            own += sparse.csc_array((ones, places), (feature.size, len(rows))) @ part

    def standing(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each action's greatest lead on the mean action in any of some sets of rows."""
        leads = (sums - sums.mean(1, keepdims=True)) / counts.clip(1)[:, None] ** 0.5
        return np.asarray(leads.max(0))

    merit = standing(totals[None], np.array([n_rows]))
    for feature, own in zip(features, sums, strict=True):
        counts = np.bincount(feature.bins, minlength=feature.size)
        if not isinstance(feature, Labels):
            own, counts = own.cumsum(0), counts.cumsum()
        merit = np.max([merit, standing(own, counts), standing(totals - own, n_rows - counts)], 0)
    action, errors = fit.data.action.numpy(), (fit.returns - fit.logged).square().numpy()
    excess = np.bincount(action, errors - errors.mean()) / np.bincount(action) ** 0.5
    merit[[totals.argmax(), *np.argsort(-excess, kind="stable")[:_UNEXPLAINED]]] = np.inf
    kept = np.sort(np.argsort(-merit, kind="stable")[:_MOST_ACTIONS])
    others = [x for x in np.argsort(-totals, kind="stable").tolist() if x not in kept]
    return _Shortlist(np.vstack([scores(rows)[:, kept] for rows in parts]), kept.tolist() + others)
