"""A table's columns in bins, and the ways to divide those bins in two."""

from dataclasses import dataclass

import numpy as np

from orlbook.learners.trees.nodes import Among, Beyond, Table

_BINS, _LABEL_BINS, _ROWS_FOR_QUANTILES = 64, 256, 50_000
_ALL_SUBSETS = 7


@dataclass(frozen=True, eq=False)
class Numbers:
    """`sign * x`, with gaps below every value. A column with gaps is offered with both signs.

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
