"""The tree whose leaves collect the greatest total score.

Two levels are searched at once. For each pair of columns, a table of summed scores over their bins
gives the worth of every first split followed by the best second ones. That is exact for up to 64
values or 7 labels to a column. The best few are then polished on every row, at every threshold.
A deeper tree keeps the first split of such a search, and searches again on each side.
"""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from math import isqrt

import numpy as np

from orlbook.learners.trees.nodes import Among, Beyond, Fork, Leaf, Node, Table, options_taken

# Bounds on the search over pairs: columns² × options, and then that times the rows.
_MOST_TABLES, _MOST_SUMS, _LEAST_ROWS = 40_000, 2 * 10**9, 20_000
_FINALISTS, _POLISHES = 3, 3
_BINS, _LABEL_BINS, _ROWS_FOR_QUANTILES = 64, 256, 50_000
_ALL_SUBSETS = 7


@dataclass(frozen=True, eq=False)
class Numbers:
    """`sign * x`, with missing values below all others. A column with any has both signs.

    Attributes:
        bins: [n], from 0.
        tops: [size], the greatest value in each bin.
        coarse: Whether a bin may hold several values.
    """

    column: int
    sign: int
    bins: np.ndarray
    tops: np.ndarray
    coarse: bool

    @property
    def size(self) -> int:
        return len(self.tops)

    def test(self, last_to_fail: int) -> Beyond:
        return Beyond(self.column, self.sign, float(self.tops[last_to_fail]))

    def keys(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return _keys(table[self.column][rows], self.sign)


@dataclass(frozen=True, eq=False)
class Labels:
    """A bin for each label. Past 256 of them, the rarest share one.

    Attributes:
        bins: [n], from 0.
        bin_of: [L], each label's.
    """

    column: int
    bins: np.ndarray
    bin_of: np.ndarray
    size: int

    def test(self, passing: np.ndarray) -> Among:
        return Among(self.column, tuple(np.flatnonzero(passing[self.bin_of]).tolist()))

    def subsets(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """[C, size] flags: all subsets of a few labels, or else likely ones by [K, size] sums."""
        if len(present := np.flatnonzero(counts)) <= _ALL_SUBSETS:
            numbers = np.arange(1, max(2, 2 ** (len(present) - 1)))
            flags = np.zeros((len(numbers), self.size), bool)
            flags[:, present] = numbers[:, None] >> np.arange(len(present)) & 1
            return flags
        alone = np.eye(self.size, dtype=bool)[np.argsort(-counts, kind="stable")[: _BINS // 2]]
        means = (sums - sums.mean(0)) / counts.clip(1)
        leading = means[np.argsort(-sums.sum(1), kind="stable")[:4]]
        cuts = np.quantile(leading[:, present], np.arange(1, 12) / 12, axis=1)
        return np.vstack([alone, (leading > cuts[..., None]).reshape(-1, self.size)])


Feature = Numbers | Labels


def features_of(table: Table) -> list[Feature]:
    """Those that vary, in the table's order."""
    found: list[Feature] = []
    for column, values in table.items():
        if values.dtype.kind != "f":
            found.append(_labels(column, values))
        else:
            values = np.ascontiguousarray(values)
            signs = (1, -1) if np.isnan(values).any() else (1,)
            found += [_numbers(column, sign, _keys(values, sign)) for sign in signs]
    return [feature for feature in found if feature.size > 1]


def _keys(values: np.ndarray, sign: int) -> np.ndarray:
    return np.fmax(sign * values.astype(float), -np.inf)


def _numbers(column: int, sign: int, keys: np.ndarray) -> Numbers:
    some = np.sort(keys[:: 1 + len(keys) // _ROWS_FOR_QUANTILES])
    if coarse := len(tops := np.unique(some)) > _BINS:
        some = some[some > -np.inf]
        tops = some[np.arange(1, _BINS) * len(some) // _BINS]
    tops = np.unique([*tops, keys.min(), keys.max()])
    bins = np.searchsorted(tops, keys).astype(np.uint8)
    return Numbers(column, sign, bins, tops, coarse or len(keys) >= _ROWS_FOR_QUANTILES)


def _labels(column: int, values: np.ndarray) -> Labels:
    place = np.argsort(-np.bincount(values), kind="stable").argsort()
    bin_of = place.clip(max=_LABEL_BINS - 1).astype(np.uint8)
    return Labels(column, bin_of[values], bin_of, int(bin_of.max()) + 1)


class Search:
    """Over [n, K] `scores`, a column for each thing that a leaf can do."""

    def __init__(
        self, table: Table, features: list[Feature], scores: np.ndarray, *, min_leaf: int
    ) -> None:
        self._table, self._min_leaf, self._features = table, min_leaf, features
        self._scores = np.ascontiguousarray((scores - scores[:, :1]).T)
        self._nothing = 1e-11 * float(np.abs(scores).max(1).sum())
        # By chance alone, a subset of L labels gains about 0.4 sqrt(L) standard errors, and a
        # threshold about 1. Many labels pay the excess, or they would crowd out every number.
        spread = float(np.sqrt(2 * scores.var(1, ddof=scores.shape[1] > 1).mean()))
        self._tolls = {
            x.column: spread * max(0.4 * x.size**0.5 - 1.1, 0) * isinstance(x, Labels)
            for x in self._features
        }

    def best(self, rows: np.ndarray, depth: int) -> Node:
        if depth == 0 or len(rows) < 2 * self._min_leaf or len(self._scores) == 1:
            return Leaf(int(self._scores[:, rows].sum(1).argmax()))
        tree = self._stump(rows, self._scores[:, rows], self._features)
        if depth == 1:
            return tree
        for test in self._first_splits(rows):
            if self._beats(rival := self._polished(test, rows, 1), tree, rows):
                tree = rival
        if depth > 2 and isinstance(tree, Fork):
            deeper = self._polished(tree.test, rows, depth - 1)
            return deeper if self._beats(deeper, tree, rows) else tree
        return tree

    def _grown(self, test: Beyond | Among, rows: np.ndarray, depth: int) -> Fork:
        passes = test.passes(self._table, rows)
        return Fork(test, self.best(rows[passes], depth), self.best(rows[~passes], depth))

    def _beats(self, new: Node, old: Node, rows: np.ndarray) -> bool:
        return self._worth(new, rows) > self._worth(old, rows) + self._nothing

    def _worth(self, node: Node, rows: np.ndarray) -> float:
        if isinstance(node, Leaf):
            return float(self._scores[node.option, rows].sum())
        yes, no = node.divide(self._table, rows)
        toll = self._tolls[node.test.column] * len(rows) ** 0.5
        return self._worth(node.yes, yes) + self._worth(node.no, no) - toll

    def _polished(self, test: Beyond | Among, rows: np.ndarray, below: int) -> Fork:
        """By turns: the best levels below the first split, and the best first split above them."""
        tree = self._grown(test, rows, below)
        own = [x for x in self._features if x.column == test.column]
        for _ in range(_POLISHES if below == 1 else 1):
            taken = [options_taken(side, self._table, rows) for side in (tree.no, tree.yes)]
            moved = self._stump(rows, self._scores[np.array(taken), rows], own)
            if isinstance(moved, Leaf) or moved.test == tree.test:
                break
            if not self._beats(rival := self._grown(moved.test, rows, below), tree, rows):
                break
            tree = rival
        return tree

    def _stump(self, rows: np.ndarray, scores: np.ndarray, features: list[Feature]) -> Node:
        """The best single split, or none, by the [K, len(rows)] `scores`."""
        found = []
        for feature in features:
            sums, counts = _histogram(feature.bins[rows], feature.size, scores)
            worth = self._split_worths(feature, sums[:, None], counts[None])[0]
            found.append((worth.max(), feature, int(worth.argmax()), sums))
        tree: Node = Leaf(int(scores.sum(1).argmax()))
        most = scores.sum(1).max()
        for worth, feature, choice, sums in sorted(found, key=lambda x: -x[0])[:_FINALISTS]:
            test: Beyond | Among
            if isinstance(feature, Labels):
                first, second = list(combinations(sums, 2))[choice]
                test = feature.test(first > second)
            elif feature.coarse:
                worth, test = self._best_threshold(feature, rows, scores)
            else:
                test = feature.test(choice)
            if worth > most + self._nothing:
                passes = test.passes(self._table, rows)
                yes, no = (Leaf(int((scores @ side).argmax())) for side in (passes, ~passes))
                most, tree = worth, Fork(test, yes, no)
        return tree

    def _best_threshold(
        self, feature: Numbers, rows: np.ndarray, scores: np.ndarray
    ) -> tuple[float, Beyond]:
        values, bins = np.unique(feature.keys(self._table, rows), return_inverse=True)
        sums, counts = _histogram(bins, len(values), scores)
        worth = self._split_worths(feature, sums[:, None], counts[None])[0]
        return worth.max(), Beyond(feature.column, feature.sign, float(values[worth.argmax()]))

    def _split_worths(self, feature: Feature, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """[C, splits], from [K, C, bins] sums and [C, bins] counts for C sets of rows.

        Numbers are split after each bin. Labels are split for each pair of options, by which of
        the two they prefer.
        """
        total = counts.sum(-1, keepdims=True)
        if isinstance(feature, Numbers):
            below, size = sums.cumsum(-1), counts.cumsum(-1)
            worth = below.max(0) + (below[..., -1:] - below).max(0)
        else:
            pairs = [(first, sums[i + 1 :]) for i, first in enumerate(sums[:-1])]
            worth = np.vstack([np.maximum(*pair).sum(-1) for pair in pairs]).T
            worth -= self._tolls[feature.column] * total**0.5
            size = np.vstack([(np.greater(*pair) * counts).sum(-1) for pair in pairs]).T
        worth[(size < self._min_leaf) | (size > total - self._min_leaf)] = -np.inf
        return worth

    def _first_splits(self, rows: np.ndarray) -> list[Beyond | Among]:
        """The best few, each of another feature, by the best that can follow on their sides."""
        features = self._shortlist(rows)
        budget = _MOST_SUMS // max(1, len(features) ** 2 * len(self._scores))
        if len(rows) > (limit := max(budget, _LEAST_ROWS)):
            rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
        scores, bins = self._scores[:, rows], [x.bins[rows].astype(np.uint16) for x in features]
        subsets, worths, sizes = [], [], []
        for feature, own in zip(features, bins, strict=True):
            sums, counts = _histogram(own, feature.size, scores)
            subsets.append(feature.subsets(sums, counts) if isinstance(feature, Labels) else None)
            worths.append(_sides(sums[..., None], subsets[-1]).max(0)[:, 0])
            sizes.append(_sides(counts[:, None], subsets[-1]).reshape(2, -1).min(0))

        def follow(first: int, second: int, sums: np.ndarray, counts: np.ndarray) -> None:
            sides = (_sides(x, subsets[first]) for x in (sums, counts))
            worth = self._split_worths(features[second], *sides).max(-1)
            np.maximum(worths[first], worth, out=worths[first])

        for i, j in combinations_with_replacement(range(len(features)), 2):
            shape = features[i].size, features[j].size
            sums, counts = _histogram(bins[i] * shape[1] + bins[j], shape[0] * shape[1], scores)
            sums, counts = sums.reshape(-1, *shape), counts.reshape(shape)
            follow(i, j, sums, counts)
            if i != j:
                follow(j, i, sums.swapaxes(1, 2), counts.T)
        found: list[tuple[float, Beyond | Among]] = []
        for feature, flags, sides, size in zip(features, subsets, worths, sizes, strict=True):
            worth = np.where(size < self._min_leaf, -np.inf, sides.reshape(2, -1).sum(0))
            if worth[best := int(worth.argmax())] > -np.inf:
                test = feature.test(best if flags is None else flags[best])  # type: ignore[arg-type]
                found.append((worth[best] - self._tolls[feature.column] * len(rows) ** 0.5, test))
        return [test for _, test in sorted(found, key=lambda x: -x[0])[:_FINALISTS]]

    def _shortlist(self, rows: np.ndarray) -> list[Feature]:
        """Of too many features to pair, those that most change which option is better."""
        if len(self._features) <= (limit := max(isqrt(_MOST_TABLES // len(self._scores)), 8)):
            return self._features
        scores = self._scores[:, rows] - self._scores[:, rows].mean(0)
        scores -= scores.mean(1, keepdims=True)

        def drift(feature: Feature) -> float:
            sums, _ = _histogram(feature.bins[rows], feature.size, scores)
            return float(
                np.square(sums if isinstance(feature, Labels) else sums.cumsum(1)).sum(0).max()
            )

        return sorted(self._features, key=drift, reverse=True)[:limit]


def _histogram(bins: np.ndarray, size: int, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, size] sums and [size] counts."""
    bins = bins.astype(np.intp)
    sums = np.array([np.bincount(bins, x, size) for x in scores])
    return sums, np.bincount(bins, minlength=size)


def _sides(x: np.ndarray, subsets: np.ndarray | None) -> np.ndarray:
    """From [..., bins, m] to [..., 2 C, m]: one side of each of C splits, and then the other."""
    one = x.cumsum(-2) if subsets is None else subsets.astype(float) @ x
    return np.concatenate([one, x.sum(-2, keepdims=True) - one], -2)
