"""Results as HTML. The templates escape everything, so users' text stays text."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("orlbook.evaluation", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)
