"""The block of result.json that sums up uncertainty.nrrd."""

from typing import NotRequired, TypedDict

SHOWN_UP_TO_MM = 10.0
"""Every map of the radius has this scale, so that two results can be told apart by their colours."""


class StructureRadius(TypedDict):
    """The figures are None for a structure that lies beyond the fixed image."""

    name: str
    median_mm: float | None
    p95_mm: float | None


class Place(TypedDict):
    """A place to check. Its points are in LPS, and `structure` is the smallest that holds it."""

    fixed_mm: list[float]
    moving_mm: list[float]
    radius_mm: float
    structure: str | None
    why: str


class UncertaintySummary(TypedDict):
    """`basis` says how the radius was found or, where there is no `median_mm`, why there is none."""

    basis: str
    median_mm: NotRequired[float]
    p95_mm: NotRequired[float]
    structures: NotRequired[list[StructureRadius]]
    places: NotRequired[list[Place]]
    """The largest radius comes first."""
    landmarks_held: NotRequired[float]
    """The share of the landmarks whose error is within the radius."""


def place_in_words(place: Place) -> str:
    within = f" in {place['structure']!r}" if place["structure"] else ""
    return f"{place['radius_mm']:.1f} mm{within}: {place['why']}"
