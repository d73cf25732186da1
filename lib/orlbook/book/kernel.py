"""A kernel that is always the running interpreter, whatever kernels the user has installed."""

import os
import sys
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

UNATTENDED = "ORLBOOK_UNATTENDED"
# One thread a chapter: chapters run side by side, and sums then add up in one order.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TQDM_DISABLE": "1", UNATTENDED: "1"}


def kernel_environment() -> dict[str, str]:
    """What a chapter's kernel adds to the environment. The user's own settings win."""
    return {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}


def kernel_threads() -> int:
    return int(kernel_environment()["OMP_NUM_THREADS"])


class ThisInterpreter(AsyncKernelManager):
    @property
    def kernel_spec(self) -> KernelSpec:
        launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        quiet = ["--log-level=ERROR", "--HistoryManager.enabled=False"]
        env = kernel_environment() | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        return KernelSpec(argv=launch + quiet, language="python", env=env)


KERNEL_OPTIONS: dict[str, Any] = {"kernel_name": "python3", "kernel_manager_class": ThisInterpreter}
