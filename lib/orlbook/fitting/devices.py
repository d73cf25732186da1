"""Choosing where tensors live."""

import torch

from orlbook._utils.errors import InputError


def resolve_device(name: str | torch.device) -> torch.device:
    """The device of that name, checked to be available. `auto` takes a GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, got {str(name)!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {str(name)!r} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use cpu or auto."
        )
    return torch.device(name)
