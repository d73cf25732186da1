"""What a leaf can do under masks: rank the actions, and take the first that is allowed."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

_MOST_OPTIONS = 24


class Rankings:
    """The options that a search chooses among, from [n, A] `scores` and what is `allowed`.

    They are all the rankings that differ in effect, if those are few. Otherwise each puts one
    action first, and the others as is best for the whole log.

    Attributes:
        scores: [n, K], that of the action that each option takes in each row.
    """

    def __init__(self, scores: np.ndarray, allowed: np.ndarray | None) -> None:
        self._own = scores
        self._allowed = np.ones_like(scores, bool) if allowed is None else allowed
        actions, always = list(range(scores.shape[1])), np.asarray(self._allowed.all(0))
        if always.all():
            self._options, self.scores = [[action] for action in actions], scores
            return
        rows = np.arange(len(scores))
        self._options = list(islice(_beginnings([], actions, always), _MOST_OPTIONS + 1))
        if len(self._options) > _MOST_OPTIONS:
            usual = self._improved(self._completed([], rows), rows)
            self._options = [_first(action, usual) for action in actions]
        self.scores = np.column_stack([self._earned(option, rows) for option in self._options])

    def ranking(self, option: int, rows: np.ndarray) -> tuple[int, ...]:
        """Of every action, for a leaf of these rows. It earns at least what `option` does."""
        return tuple(self._improved(self._completed(self._options[option], rows), rows))

    def _earned(self, ranking: list[int], rows: np.ndarray) -> np.ndarray:
        taken = np.array(ranking)[self._allowed[rows][:, ranking].argmax(1)]
        return self._own[rows, taken]

    def _completed(self, start: list[int], rows: np.ndarray) -> list[int]:
        """The other actions follow by their mean advantage where they are allowed."""
        scores, allowed = self._own[rows], self._allowed[rows]
        advantages = scores - scores.mean(1, where=allowed, keepdims=True)
        counts = allowed.sum(0)
        means = np.where(counts, advantages.sum(0, where=allowed) / counts.clip(1), -np.inf)
        return start + [x for x in np.argsort(-means, kind="stable").tolist() if x not in start]

    def _improved(self, ranking: list[int], rows: np.ndarray) -> list[int]:
        """Each place in turn gets the action that adds most, in the rows that are still open."""
        for place in range(len(ranking) - 1):
            rest, allowed = ranking[place:], self._allowed[rows]
            gains = (self._own[rows] - self._earned(rest, rows)[:, None]).sum(0, where=allowed)
            best = rest[gains[rest].argmax()]
            ranking, rows = ranking[:place] + _first(best, rest), rows[~allowed[:, best]]
            if not len(rows):
                break
        return ranking


def _first(action: int, ranking: list[int]) -> list[int]:
    return [action, *(x for x in ranking if x != action)]


def _beginnings(start: list[int], rest: list[int], always: np.ndarray) -> Iterator[list[int]]:
    """Rankings, as far as the first action that is always allowed."""
    for action in rest:
        if always[action] or len(rest) == 1:
            yield [*start, action]
        else:
            yield from _beginnings([*start, action], _first(action, rest)[1:], always)
