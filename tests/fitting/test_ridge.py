import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from orlbook.fitting.table_models import Boosted, BoostedStates, Linear


def rows(rng, n, width, n_actions):
    return np.column_stack([rng.normal(size=(n, width)), rng.integers(n_actions, size=n)])


@pytest.mark.parametrize(
    ("n", "width", "n_actions"), [(3, 1, 2), (40, 30, 5), (900, 4, 3), (500, 20, 300), (4000, 6, 9)]
)
@pytest.mark.parametrize("noise", [0.05, 5])
def test_it_is_ridge_regression_on_the_whole_design(rng, n, width, n_actions, noise):
    def design(x):
        state, action = x[:, :-1], np.eye(n_actions)[x[:, -1].astype(int)]
        slopes = (state[:, None] * action[..., None]).reshape(len(x), -1) / 2
        return np.hstack([state, 3 * action, slopes][: 2 + (width * n_actions <= 1000)])

    x, fresh = rows(rng, n, width, n_actions), rows(rng, 50, width, n_actions)
    y = 1e4 + x[:, 0] * (1 + x[:, -1] % 2) + noise * rng.normal(size=n)
    (ours := Linear(n_actions, [])).fit(x, y)
    theirs = RidgeCV(alphas=np.logspace(-2, 4, 7)).fit(design(x), y)
    np.testing.assert_allclose(
        ours.predict(fresh), theirs.predict(design(fresh)), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("model", [Linear(4, [0]), Boosted(4), BoostedStates(4, [])])
def test_the_table_of_all_actions_holds_each_ones_prediction(rng, model):
    x = rows(rng, 500, 2, 4)
    model.fit(x, np.sin(3 * x[:, 0]) + x[:, 1] * x[:, -1])
    table = model.of_every_action(x[:, :-1])
    np.testing.assert_allclose(table[np.arange(500), x[:, -1].astype(int)], model.predict(x))
    assert table.std(1).mean() > 0.3
