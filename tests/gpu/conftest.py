"""CUDA beside the CPU: on a real GPU if there is one, and otherwise on a pretend one."""

import pytest
import torch
from pretend_gpu import pretend_gpu


def pytest_terminal_summary(terminalreporter):
    if not torch.cuda.is_available():
        terminalreporter.write_line("There is no CUDA device, so tests/gpu uses a pretend one.")


@pytest.fixture
def device(request):
    if torch.cuda.is_available():
        yield "cuda"
        return
    with pretend_gpu() as request.node.placement:
        yield "cuda"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if hasattr(item, "placement"):
        assert item.placement.calls_on_gpu, "nothing ran on the device"
    return result
