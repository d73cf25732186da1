"""One progress bar for a call, however many stages of work lie inside it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from shutil import get_terminal_size
from threading import Event, Thread
from time import monotonic

# In seconds. A file keeps every redrawing, so it gets few.
_PATIENCE, _REFRESH, _REFRESH_IN_A_FILE = 2.0, 0.2, 10.0


@dataclass
class _Stage:
    name: str
    total: int | None
    start: int
    began: float
    done: int

    def reach(self, done: int) -> None:
        self.done = done


_STAGES: ContextVar[list[_Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def stage(
    name: str, total: int | None = None, *, start: int = 0, show: bool | None = None
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much of `total` is done. It also serves as a decorator.

    The outermost stage has the bar, and its `show` decides: at once, never, or by default when it
    has lasted two seconds. The variable TQDM_DISABLE hides every bar.
    """
    own, outer = _Stage(name, total, start, monotonic(), start), _STAGES.get()
    stages = [] if outer is None else outer
    token = _STAGES.set(stages)
    stages.append(own)
    try:
        if outer is not None or show is False or os.environ.get("TQDM_DISABLE") or not sys.stderr:
            yield own.reach
        else:
            with _bar(stages, 0 if show else _PATIENCE):
                yield own.reach
    finally:
        stages.pop()
        _STAGES.reset(token)


@contextmanager
def _bar(stages: list[_Stage], delay: float) -> Iterator[None]:
    """A thread draws it, so its clock also runs through one long fit."""
    finished, stream = Event(), sys.stderr

    def draw() -> None:
        if finished.wait(delay) and delay:
            return
        from tqdm import tqdm

        watched = getattr(stream, "isatty", bool)() or "ipykernel" in sys.modules
        write = tqdm.status_printer(stream)
        write(_line([*stages]))
        while not finished.wait(_REFRESH if watched else _REFRESH_IN_A_FILE):
            write(_line([*stages]))
        write("")
        print(end="\r", file=stream, flush=True)

    (thread := Thread(target=draw, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _line(stages: list[_Stage]) -> str:
    """The names of them all, and the count of the innermost that has one."""
    from tqdm import tqdm

    names = " > ".join(dict.fromkeys(x.name for x in stages))
    last = next((x for x in reversed(stages) if x.total), stages[0])
    form = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
    form = form if last.total else "{desc} [{elapsed}]"
    elapsed, width = monotonic() - last.began, get_terminal_size().columns - 1
    meter = {"bar_format": form, "initial": last.start, "ascii": True}
    return str(tqdm.format_meter(last.done, last.total, elapsed, width, names, **meter))
