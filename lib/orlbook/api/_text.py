"""A number with its interval, and the plain forms of numbers: text, and values fit for JSON."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Value:
    """None where a number is undefined."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    std_error: float | None = None


def number(value: float | bool | None) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(number, interval)) if interval else "n/a"


def bullet(sentence: str) -> str:
    return textwrap.fill(
        sentence, 88, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )


def columns(rows: Sequence[Sequence[str]], indent: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def plain(item: Any) -> Any:
    match item:
        case Value():
            return plain(vars(item))
        case Mapping():
            return {key: plain(value) for key, value in item.items()}
        case list() | tuple():
            return [plain(value) for value in item]
        case float():
            return item if math.isfinite(item) else None
    return item
