"""What is found between a patient's visits."""

from dataclasses import dataclass

from corelib.geometry import DisplacementField, Volume
from corelib.results.verdict import Verdict

KINDS = "new", "gone", "grown", "shrunk"
"""In a map of findings, each has its place here as its label, counted from 1."""


@dataclass(frozen=True, kw_only=True)
class Measured:
    """A volume in ml, or in 2D an area in cm2, and over the first visit's. The ends hold the true ratio at 95 %."""

    size: float
    ratio: float = 1.0
    ratio_low: float = 1.0
    ratio_high: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Change:
    """From the first visit to a later one. Every volume lies on the first image's grid.

    `growth` is local volume, later over first. `later` is that visit, evened and aligned, with its new lesions whole.
    `field` leaves changed lesions at their size, so only outside them is `growth` its Jacobian.
    `difference` is `later` less the first visit, in its units. `strength` is how far each voxel of a
    finding stands out from noise. `structures` has None for one that this visit does not show. `overall` is one number
    for the whole change: the log growth of dark fluid less that of tissue. Swapping the visits changes its sign.
    """

    field: DisplacementField
    growth: Volume
    later: Volume
    difference: Volume
    findings: Volume
    strength: Volume
    structures: list[Measured | None]
    overall: float
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Tracked:
    """`first` is the first visit, to which the others are evened. `structures` are their sizes there."""

    first: Volume
    structures: list[Measured]
    changes: list[Change]
    device: str
