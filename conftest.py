"""Settings for every test run, and for the kernels that nbval starts."""

import os

import pytest

from orlbook.book.kernel import kernel_environment
from orlbook.book.recording import CHECKING


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("nbval", False):
        os.environ.update(kernel_environment() | {CHECKING: "1"})
    # Tests run two at a time, on one thread each.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Whether a bar appears depends on the clock.
    os.environ["TQDM_DISABLE"] = "1"


def pytest_collectstart(collector: pytest.Collector) -> None:
    """HTML only repeats an output's plain text, and may hold a picture, whose pixels differ."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
