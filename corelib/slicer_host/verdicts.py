"""A verdict on the nodes that are made of a field, and in a panel."""

from collections.abc import Mapping
from typing import Any

from corelib.results.verdict import CHECK, FAILED, GOOD

GRADE_ATTRIBUTE, REASONS_ATTRIBUTE = "ChronoReg.Verdict", "ChronoReg.VerdictReasons"
RED = "#d93025"
_COLOURS = {GOOD: "#2e9e4f", CHECK: "#e08a00", FAILED: RED}


def mark(node: Any, grade: str | None, reasons: str | None) -> None:
    """Attributes are saved with the scene, and copied with the node."""
    if grade:
        node.SetAttribute(GRADE_ATTRIBUTE, grade)
        node.SetAttribute(REASONS_ATTRIBUTE, reasons or "")


def bar_style(verdict: Mapping[str, Any] | None) -> str:
    """A style sheet for a label. It sets no background, so that it suits a dark theme too."""
    colour = verdict and _COLOURS.get(verdict["grade"])
    return f"QLabel {{ border: none; border-left: 6px solid {colour}; padding-left: 4px }}" if colour else ""
