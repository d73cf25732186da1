import pandas as pd
import pytest

from orlbook import InputError, read_log
from orlbook.learners import Run

# Returns of 4, 4 and 7, equally often.
PATHS = [
    [("start", "left", 4), ("middle", "left", 0)],
    [("start", "right", 0), ("middle", "right", 4)],
    [("start", "quit", 7)],
]


def log_of(paths):
    rows = [(i, *step) for i, path in enumerate(paths) for step in path]
    return read_log(pd.DataFrame(rows, columns=["episode", "state", "action", "reward"]))


def chances(log, state, **settings):
    run = Run("filtered_bc", log, hidden_sizes=(), learning_rate=0.03, **settings)
    run.train(400, progress=False)
    drawn = run.policies()[0].act([state] * 4000, sample=True, seed=0)
    return pd.Series(drawn).value_counts(normalize=True)


def test_the_best_third_quits_and_so_misses_the_stitched_path():
    assert chances(log_of(PATHS * 10), "start", top_share=1 / 3)["quit"] > 0.98


def test_episodes_that_tie_with_the_last_kept_are_kept_too():
    found = chances(log_of(PATHS * 10), "start", top_share=0.34)
    assert found.tolist() == pytest.approx([1 / 3] * 3, abs=0.06)


def test_it_takes_luck_for_skill():
    gambles = [5] * 10 + [1] * 40 + [-3] * 50
    paths = [[("s", "safe", 1)]] * 100 + [[("s", "gamble", x)] for x in gambles]
    assert chances(log_of(paths), "s", top_share=0.05)["gamble"] > 0.98


def test_a_tie_survives_the_order_of_a_sum():
    paths = [[("s", "a", x) for x in order] for order in ((0.1, 0.2, 0.3), (0.3, 0.2, 0.1))]
    assert len(Run("filtered_bc", log_of(paths), top_share=1e-9).learner.sampler.among) == 6


@pytest.mark.parametrize("share", [0, 1.5])
def test_a_share_out_of_range_is_named(share):
    with pytest.raises(InputError, match="top_share"):
        Run("filtered_bc", log_of(PATHS), top_share=share)
