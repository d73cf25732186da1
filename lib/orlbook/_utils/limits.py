"""Sizes beyond which input is refused at once, before memory is spent on it."""

from collections.abc import Sequence
from itertools import pairwise

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError

MAX_ROWS = 100_000_000
MAX_VALUES = 2_000_000_000
MAX_FILE_BYTES = 16 * 2**30
MAX_TABLE_ENTRIES = 50_000_000
MAX_NETWORK_LABELS = MAX_TABLE_ENTRIES // 4096
MAX_REWARD = 1e30  # Networks work in float32, and a return adds many rewards.
MAX_WIDTH, MAX_SEEDS = 2**15, 10_000
_USE_FEATURES = "Describe states by features (state_0, state_1, ...) instead."


class TooLargeError(InputError):
    """The input is beyond one of the limits above."""


def check_size(source: str, *, rows: int = 0, values: int = 0, n_bytes: int = 0) -> None:
    for size, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (values, MAX_VALUES, "values"),
        (n_bytes, MAX_FILE_BYTES, "bytes"),
    ):
        if size > limit:
            raise TooLargeError(
                f"{source} holds {size:,} {unit}, and the limit is {limit:,}. "
                "Use a sample of its episodes."
            )


def check_actions(source: str, *, n_actions: int, n_rows: int, by_network: bool) -> None:
    """Refuse more discrete actions than can be learned about, which are nearly always ids."""
    if n_actions > MAX_NETWORK_LABELS and (by_network or n_actions > 0.9 * n_rows):
        raise TooLargeError(
            f"{source} has {n_actions:,} different actions in {n_rows:,} rows, and the limit is "
            f"{MAX_NETWORK_LABELS:,}. Is the action column an id? If it is an amount, read it as "
            f"one, with {option('kinds', {'action': 'number'})}."
        )


def check_network(sizes: Sequence[int], *, members: int, rows: int = 0) -> None:
    """Weights, their gradients and Adam's two moments; and the activations of `rows` inputs."""
    weights = sum(n_in * n_out for n_in, n_out in pairwise(sizes))
    values = members * (4 * weights + 2 * rows * sum(sizes))
    if values > MAX_VALUES or max(sizes[1:-1], default=0) > MAX_WIDTH:
        raise TooLargeError(
            f"{members:,} networks of the sizes {list(sizes)} need about {values:,} values. The "
            f"limits are {MAX_VALUES:,}, and {MAX_WIDTH:,} in a layer. Lower hidden_sizes, "
            "batch_size or n_seeds."
        )


def check_table(what: str, entries: int, *, advice: str = _USE_FEATURES) -> None:
    if entries > MAX_TABLE_ENTRIES:
        raise TooLargeError(
            f"{what} needs a dense table of {entries:,} entries, and the limit is "
            f"{MAX_TABLE_ENTRIES:,}. {advice}"
        )
