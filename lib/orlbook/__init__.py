"""Learn and evaluate policies from logged data alone.

    log = orlbook.read_log("visits.csv", columns={"episode": "patient"})
    report = orlbook.evaluate(log, policy, gamma=0.99)

The names below load on first use, so that `import orlbook` and `orlbook list` stay quick.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from orlbook._errors import InputError

if TYPE_CHECKING:
    from orlbook.api import Report, evaluate, rank
    from orlbook.logs import Log, read_log

__all__ = ["InputError", "Log", "Report", "evaluate", "rank", "read_log"]
__version__ = version("orlbook")

_HOMES = {"Log": "logs", "read_log": "logs", "Report": "api", "evaluate": "api", "rank": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'orlbook' has no attribute {name!r}")
    return getattr(import_module(f"orlbook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
