"""The maximum mean discrepancy between two sets of samples."""

from typing import Literal

from torch import Tensor

from orlbook._errors import InputError, check_positive

Kernel = Literal["laplacian", "gaussian"]


def squared_mmd(x: Tensor, y: Tensor, *, bandwidth: float, kernel: Kernel = "laplacian") -> Tensor:
    """MMD^2 = mean k(x, x') - 2 mean k(x, y) + mean k(y, y') (Gretton et al., 2012).

    The Laplacian kernel is exp(-|x - y|_1 / bandwidth) and the Gaussian one
    exp(-|x - y|^2 / (2 bandwidth^2)). Diagonal terms are kept, as in BEAR, so the estimate is never
    negative and is biased upwards by about the spread of each sample divided by its size.

    Args:
        x: [n, ..., d] samples. The middle axes are separate problems, such as states.
        y: [m, ..., d] samples.
        bandwidth: The distance over which the kernel fades.
        kernel: `laplacian` or `gaussian`.

    Returns:
        [...] estimates.

    Raises:
        InputError: If the bandwidth is not positive, or the kernel is unknown.
    """
    check_positive(bandwidth=bandwidth)
    if kernel not in ("laplacian", "gaussian"):
        raise InputError(f"kernel must be 'laplacian' or 'gaussian', got {kernel!r}")

    def mean_kernel(a: Tensor, b: Tensor) -> Tensor:
        gap = (a[:, None] - b) / bandwidth
        distance = gap.abs() if kernel == "laplacian" else gap.square() / 2
        # k - 1 in place of k: the ones cancel, and small distances keep their digits.
        return (-distance.sum(-1)).expm1().mean((0, 1))

    return (mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)).clamp(min=0)
