"""Sizes beyond which input is refused at once, before memory is spent on it."""

from orlbook._errors import InputError

MAX_ROWS = 100_000_000
MAX_VALUES = 2_000_000_000
MAX_FILE_BYTES = 16 * 2**30
MAX_TABLE_ENTRIES = 50_000_000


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


def check_table(what: str, entries: int) -> None:
    if entries > MAX_TABLE_ENTRIES:
        raise TooLargeError(
            f"{what} needs a dense table of {entries:,} entries, and the limit is "
            f"{MAX_TABLE_ENTRIES:,}. Describe states by features (state_0, state_1, ...) instead."
        )
