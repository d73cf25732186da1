"""Results as HTML. The templates escape everything, so users' text stays text."""

from abc import ABC, abstractmethod
from datetime import date
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from orlbook._utils.files import check_suffix, write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("orlbook.reporting", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def save_page(path: str | PathLike[str], **parts: Any) -> None:
    """`parts` hold the page's `title`, its `template`, and what that shows."""
    check_suffix(Path(path), ".html", ".htm")
    made = {"today": date.today(), "version": version("orlbook")}
    write_text(Path(path), _TEMPLATES.get_template("page.html").render(**parts, **made))


class Page(ABC):
    """A result that Jupyter shows, and that can be saved with its figures, which take time."""

    @abstractmethod
    def _parts(self, *, figures_too: bool) -> dict[str, Any]:
        """As `save_page` takes them."""

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page, with plots.

        Args:
            path: The file. Its folder is made if need be.

        Raises:
            InputError: If its name does not end in `.html`.
        """
        save_page(path, **self._parts(figures_too=True))

    def _repr_html_(self) -> str:
        return render(**self._parts(figures_too=False))
