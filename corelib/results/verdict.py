"""One word for a whole result, and why."""

from typing import TypedDict

GOOD, CHECK, FAILED = GRADES = "good", "check", "failed"
"""From best to worst."""


class Verdict(TypedDict):
    """`reasons` are sentences, the weightiest first. `notes` are worth knowing, but do not lower the grade."""

    grade: str
    reasons: list[str]
    notes: list[str]
