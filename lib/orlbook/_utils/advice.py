"""Advice names Python's arguments, or the command line's flags, as suits its reader."""

import re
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


def for_the_shell(advice: str) -> str:
    """Advice is written for Python. This is the same for the command line."""
    advice = re.sub(r'columns=\{"(\w+)": "(.*?)"\}', r"--column \1=\2", advice)
    keyword = re.compile(
        r"(?<= )(markov|policy|steps|reward_range|sensitivity|persistent)=(?:True)?(?=[ .,])"
    )
    advice = keyword.sub(lambda found: "--" + found[1].replace("_", "-"), advice)
    return advice.replace("orlbook.improve", "`orlbook improve`")


def in_python(note: str) -> str:
    """The notes of logs that an earlier release saved name flags."""
    return re.sub(r"--column (\w+)=(.*)\.$", r'columns={"\1": "\2"}.', note)
