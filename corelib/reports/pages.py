"""Filling a template."""

import datetime
import hashlib
import html
import re
from functools import partial
from typing import Any
from urllib.parse import unquote

import jinja2
from markupsafe import Markup, escape

from corelib.reports.sign_off import SignOff
from corelib.results.privacy import discreet
from corelib.results.records.trainings import duration_in_words
from corelib.version import __version__

# What is passed over, and then what a reader sees: a link's address, and the text between tags.
_PIECES = re.compile(
    r'<script type[^<]*|<script>.*?</script>|<style>.*?</style>|<a href="([^"]*)[^>]*>|<[^>]*>|([^<]+)', re.S
)


def _css_text(text: str) -> Markup:
    """Within a style sheet's quotes, where HTML's escapes mean nothing."""
    return Markup(re.sub(r"[^A-Za-z0-9]", lambda found: f"\\{ord(found[0]):06x}", text))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("corelib.reports"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(css_text=_css_text, duration=duration_in_words)


def page(template: str, *, sign_off: SignOff | None = None, **content: Any) -> str:
    """A whole report. Its ID, which every printed page bears, differs each time that it is written."""
    now = datetime.datetime.now().astimezone()
    digest = hashlib.sha256(ascii((now, template, content.get("result"))).encode()).hexdigest().upper()
    stamps = {"report_id": f"{digest[:4]}-{digest[4:8]}", "written": f"{now:%Y-%m-%d at %H:%M (UTC%z)}"}
    sign_off = sign_off or SignOff()
    text = part(template, version=__version__, sign_off=sign_off, **stamps, **content)
    return text if sign_off.patient is not None else _PIECES.sub(partial(_hiding, sign_off), text)


def _hiding(sign_off: SignOff, piece: re.Match[str]) -> str:
    """Warnings, and causes of failure, name files and folders. A link that would name the patient is lost."""
    address, text = piece.groups()
    if address and discreet(path := unquote(html.unescape(address)), sign_off.hidden) != path:
        return "<a>"
    if text and (shown := discreet(plain := html.unescape(text), sign_off.hidden)) != plain:
        return str(escape(shown))
    return piece[0]


def part(template: str, **content: Any) -> str:
    return _TEMPLATES.get_template(template).render(**content)


def compile_templates(*templates: str) -> None:
    for template in templates:
        _TEMPLATES.get_template(template)
