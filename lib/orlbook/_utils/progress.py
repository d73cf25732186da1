"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    name: str, start: int, end: int, *, show: bool
) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with the step reached. The variable TQDM_DISABLE hides the bar."""
    if not show:
        yield lambda step: None
        return
    from tqdm import tqdm

    with tqdm(desc=name, initial=start, total=end, unit="step", leave=False) as bar:
        yield lambda step: bar.update(step - bar.n)
