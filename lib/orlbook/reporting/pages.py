"""Results as HTML. The templates escape everything, so users' text stays text."""

from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from orlbook._utils.files import write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("orlbook.reporting", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def save_page(path: str | PathLike[str], title: str, template: str, **parts: Any) -> None:
    write_text(Path(path), render("page.html", title=title, body=template, **parts))
