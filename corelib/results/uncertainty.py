"""The block of result.json that sums up uncertainty.nrrd."""

from typing import NotRequired, TypedDict


class UncertaintySummary(TypedDict):
    """`basis` says how the radius was found or, where there is no `median_mm`, why there is none."""

    basis: str
    median_mm: NotRequired[float]
    p95_mm: NotRequired[float]
