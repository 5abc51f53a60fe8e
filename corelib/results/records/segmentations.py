"""The record of a segmentation by atlases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corelib.results import names
from corelib.results.records.base import ENDING, Block, Record
from corelib.results.records.tracks import WithSizes, figure, named

USED, LEFT_OUT, PASSED_OVER = "used", "left out", "passed over"
"""An atlas that is left out has a fault. One that is passed over has none."""
LEAST_AGREEMENT, HIGH_AGREEMENT = 0.5, 0.75
_MOST_LINES, _MOST_LISTED = 12, 8


@dataclass(frozen=True, kw_only=True)
class SegmentationRecord(WithSizes, Record):
    """Each of `structures` is a row of structure_volumes.csv, and each of `atlases` one of atlases.csv."""

    task = "segment"
    FILES = (
        *(names.LABELS_FILE, names.STRUCTURES_FILE, names.STRUCTURES_DICOM_FILE, names.DISAGREEMENT_FILE),
        *(names.VOLUMES_FILE, names.ATLASES_FILE, *ENDING),
    )

    failed: int
    """The number of atlases that are left out."""
    structures: list[Block]
    atlases: list[Block]

    def with_status(self, status: str) -> list[Block]:
        return [row for row in self.atlases if row["status"] == status]

    def passed_over(self) -> Iterator[str]:
        """A sentence for each cause."""
        rows = self.with_status(PASSED_OVER)
        for problem in dict.fromkeys(row["problem"] for row in rows):
            yield f"Passed over {listed([row['subject'] for row in rows if row['problem'] == problem])}: {problem}"

    def _lines(self) -> Iterator[str]:
        yield f"Atlases used: {len(self.with_status(USED))} of {len(self.atlases)}."
        if left_out := [row["subject"] for row in self.with_status(LEFT_OUT)]:
            yield f"Left out: {', '.join(left_out)}."
        yield from self.passed_over()
        for row in self.structures[:_MOST_LINES]:
            agreement = "" if row["agreement"] is None else f"; the atlases agree to a Dice of {row['agreement']:.2f}"
            yield f"{named(row['name'])}: {figure(row[self.size_column])} {self.shown_unit}{agreement}."
        if more := len(self.structures[_MOST_LINES:]):
            yield f"The table has {more} more structures."


def listed(items: Sequence[str], separator: str = ", ") -> str:
    more = len(items[_MOST_LISTED:])
    return separator.join(items[:_MOST_LISTED]) + f" and {more} more" * bool(more)
