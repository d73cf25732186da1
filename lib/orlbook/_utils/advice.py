"""Advice names Python's arguments, or the command line's flags, as suits its reader."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SHELL = ContextVar("shell", default=False)


@contextmanager
def in_the_shell() -> Iterator[None]:
    """Whatever is worded inside is for a user of the command line."""
    token = _SHELL.set(True)
    try:
        yield
    finally:
        _SHELL.reset(token)


def worded(*, python: str, shell: str) -> str:
    return shell if _SHELL.get() else python


def option(name: str, value: Any = None) -> str:
    """An argument as its reader types it: `markov=True` or `--markov`.

    A mapping gives `columns={"state": "age"}` or `--column state=age`, and None the bare name.
    """
    flag = "--" + name.replace("_", "-")
    if isinstance(value, Mapping):
        pairs = ", ".join(f'"{key}": "{x}"' for key, x in value.items())
        words = " ".join(f"{key}={x}" for key, x in value.items())
        return worded(python=f"{name}={{{pairs}}}", shell=f"{flag.removesuffix('s')} {words}")
    if value is None or value is True:
        return worded(python=f"{name}={value or ''}", shell=flag)
    literal = f'"{value}"' if isinstance(value, str) else value
    return worded(python=f"{name}={literal}", shell=f"{flag} {value}")
