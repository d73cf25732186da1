"""A kernel that is always the running interpreter, whatever kernels the user has installed."""

import os
import sys
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from orlbook._utils.processes import thread_limits

UNATTENDED = "ORLBOOK_UNATTENDED"


def kernel_environment() -> dict[str, str]:
    """What a chapter's kernel adds to the environment. The user's own settings win."""
    return thread_limits() | {x: os.environ.get(x, "1") for x in ("TQDM_DISABLE", UNATTENDED)}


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
