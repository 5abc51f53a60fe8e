"""What a verdict is made of."""

from typing import NamedTuple

from corelib.results.verdict import CHECK, FAILED

LOOK_ALIKE = "The field may have matched a look-alike there, such as the next rib or vertebra"
# A result that is 10 mm off on average has failed. Estimates of that run low, since they leave out flat tissue.
_FAILED_MM = 7.5


class Finding(NamedTuple):
    """With the grade `good`, it is a note."""

    grade: str
    words: str


def grade_of(mean_error_mm: float) -> str:
    """Of a result that is known to be off."""
    return FAILED if mean_error_mm > _FAILED_MM else CHECK
