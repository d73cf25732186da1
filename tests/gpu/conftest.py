"""CUDA beside the CPU. This folder needs only torch, numpy, pandas and pytest."""

import os

import pytest
import torch


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return "cuda"


@pytest.fixture
def device(request):
    """CUDA, or the device in ORLBOOK_TEST_DEVICE, with which the tests themselves are tried."""
    return os.environ.get("ORLBOOK_TEST_DEVICE") or request.getfixturevalue("cuda")
