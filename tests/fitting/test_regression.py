import numpy as np
import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError
from orlbook.fitting import least_squares
from orlbook.fitting.devices import resolve_device


def test_batched_ridge_regression_matches_the_augmented_problem(rng):
    x, y = rng.normal(size=(3, 20, 4)), rng.normal(size=(3, 20))
    ours = least_squares(torch.as_tensor(x), torch.as_tensor(y), ridge=0.3)
    for features, targets, theta in zip(x, y, ours, strict=True):
        stacked = np.vstack([features, np.sqrt(20 * 0.3) * np.eye(4)])
        assert_close(theta.numpy(), np.linalg.lstsq(stacked, np.pad(targets, (0, 4)))[0])


def test_too_few_rows_are_an_error_and_never_a_pseudo_inverse():
    with pytest.raises(InputError, match="span 2 of 3"):
        least_squares(torch.eye(2, 3), torch.ones(2))


@pytest.mark.parametrize("name", ["cuda:99", "tpu"])
def test_an_absent_device_is_an_error(name):
    with pytest.raises(InputError, match="device"):
        resolve_device(name)


def test_a_weight_counts_a_row_that_many_times(rng):
    x, y = torch.as_tensor(rng.normal(size=(6, 3))), torch.as_tensor(rng.normal(size=6))
    counts = torch.tensor([[3, 0, 1, 2, 1, 1], [1, 1, 1, 0, 5, 2]])
    ours = least_squares(x[None], y[None], ridge=0.1, weights=counts.double())
    for theta, times in zip(ours, counts, strict=True):
        copies = (z.repeat_interleave(times, 0) for z in (x, y))
        assert_close(theta, least_squares(*copies, ridge=0.1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": torch.tensor([1.0, 0.0])}, "span 1 of 2"),
        ({"weights": torch.tensor([1.0, -0.5])}, "none negative"),
        ({"weights": torch.zeros(2)}, "not all zero"),
        ({"weights": torch.ones(3)}, "2 numbers"),
        ({"targets": torch.ones(3)}, "2 rows"),
        ({"features": torch.full((2, 2), torch.nan)}, "not finite"),
        ({"ridge": -1.0}, "ridge"),
    ],
)
def test_an_unusable_regression_says_why(changes, message):
    with pytest.raises(InputError, match=message):
        least_squares(**{"features": torch.eye(2), "targets": torch.ones(2)} | changes)
