import numpy as np
import pytest
import torch
from torch.testing import assert_close

from orlbook import InputError
from orlbook.fitting import least_squares, resolve_device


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
