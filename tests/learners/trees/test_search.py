"""The search, against trying every tree."""

from itertools import combinations, permutations

import numpy as np
import pytest

from orlbook.learners.trees.nodes import options_taken
from orlbook.learners.trees.rankings import Rankings
from orlbook.learners.trees.search import Search, features_of


def sides(values):
    """Every way to split one column, as flags."""
    seen = np.unique(values[~np.isnan(values)])
    if values.dtype.kind == "f":
        return [x for cut in seen for x in (values <= cut, values >= cut)]
    return [np.isin(values, x) for k in range(1, len(seen)) for x in combinations(seen, k)]


def brute_force(table, scores, depth, min_leaf):
    best = scores.sum(0).max()
    for flags in (x for values in table.values() for x in sides(values)) if depth else ():
        if min_leaf <= flags.sum() <= len(flags) - min_leaf:
            parts = [
                ({i: x[own] for i, x in table.items()}, scores[own]) for own in (flags, ~flags)
            ]
            best = max(best, sum(brute_force(*part, depth - 1, min_leaf) for part in parts))
    return best


def found(table, scores, depth, min_leaf=1):
    rows = np.arange(len(scores))
    tree = Search(table, features_of(table), scores, min_leaf=min_leaf).best(rows, depth)
    return scores[rows, options_taken(tree, table, rows)].sum()


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("seed", range(16))
def test_it_equals_brute_force(seed, depth):
    rng, n = np.random.default_rng(seed), 40
    gappy = np.where(rng.random(n) < 0.3, np.nan, rng.integers(5, size=n))
    table = {0: rng.normal(size=n), 1: gappy, 2: rng.integers(7, size=n) * 1.0}
    min_leaf = 1 if seed % 2 else 6
    if min_leaf == 1:
        table[3] = rng.permutation(n) % 5
    scores = rng.normal(size=(n, 2 + seed % 3))
    expected = brute_force(table, scores, depth, min_leaf)
    assert found(table, scores, depth, min_leaf) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_checkerboard_is_cut_exactly_between_the_bins(seed):
    """No single split gains by it, and a decoy column does."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4000, 5))
    best = (x[:, 1] > 0.013) ^ (x[:, 3] > -0.021)
    x[:, 0] += 0.5 * best
    assert found(dict(enumerate(x.T)), np.eye(2)[best * 1], 2) == 4000


def test_a_third_level_is_used(rng):
    x = rng.normal(size=(2000, 4))
    best = np.where(x[:, 0] > -0.8, (x[:, 1] > 0) ^ (x[:, 2] > 0), 2)
    table, scores = dict(enumerate(x.T)), np.eye(3)[best] * [1, 1, 5]
    assert found(table, scores, 2) < found(table, scores, 3) == scores.sum()


def test_many_labels_are_grouped_but_do_not_crowd_out_a_number(rng):
    labels, x = rng.integers(40, size=4000), rng.normal(size=4000)
    assert found({0: x, 1: labels}, np.eye(2)[(labels % 3 == 0) ^ (x > 0) * 1], 2) > 3950
    scores = np.column_stack([0 * x, 0.1 * np.sign(x) + rng.normal(size=4000)])
    table = {0: rng.integers(250, size=4000), 1: x}
    search = Search(table, features_of(table), scores, min_leaf=1)
    assert search.best(np.arange(4000), 1).test.column == 1


def test_too_many_columns_to_pair_are_shortlisted(rng):
    x = rng.integers(4, size=(1500, 120)) * 1.0
    best = np.where(x[:, 110] > 1, x[:, 115] > 0, 2)
    assert found(dict(enumerate(x.T)), np.eye(8)[best], 2) == 1500


@pytest.mark.parametrize("n_actions", [3, 4, 6])
def test_a_forbidden_score_is_never_credited(n_actions, rng):
    allowed = rng.random((200, n_actions)) < 0.5
    allowed[np.arange(200), rng.integers(n_actions, size=200)] = True
    scores, rows = np.where(allowed, rng.normal(size=allowed.shape), 1e6), np.arange(200)

    def earned(ranking):
        return sum(next(scores[i, a] for a in ranking if allowed[i, a]) for i in rows)

    rankings = Rankings(scores, allowed)
    totals = rankings.scores.sum(0)
    assert rankings.scores.max() < 1e6
    assert earned(rankings.ranking(totals.argmax(), rows)) >= totals.max() - 1e-9
    if n_actions <= 4:
        assert totals.max() == pytest.approx(max(map(earned, permutations(range(n_actions)))))
