"""Choosing where tensors live."""

import torch

from orlbook._utils.errors import InputError


def resolve_device(name: str | torch.device) -> torch.device:
    """The torch device for a name, checked to be available.

    Args:
        name: `auto`, `cpu`, `cuda` or `cuda:N`, or such a device. `auto` takes a GPU if there is
            one.

    Returns:
        A CPU or CUDA device.

    Raises:
        InputError: The name is none of those, or torch does not see that GPU.
    """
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
