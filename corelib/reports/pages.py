"""Filling a template."""

from typing import Any

import jinja2

from corelib.version import __version__

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("corelib.reports"), autoescape=True, undefined=jinja2.StrictUndefined
)


def page(template: str, **content: Any) -> str:
    return _TEMPLATES.get_template(template).render(version=__version__, **content)


def compile_templates(*templates: str) -> None:
    for template in templates:
        _TEMPLATES.get_template(template)
