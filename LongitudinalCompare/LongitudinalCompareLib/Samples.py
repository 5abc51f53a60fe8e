"""A generated patient in the Sample Data module."""

from pathlib import Path
from typing import Any

from corelib.slicer_host.sample_data import SPACING_MM, SamplePatient, register_sample


def registerSample() -> None:
    register_sample("LungFollowUp", "Day 0", addLungFollowUp, Path(__file__).parents[1])


def addLungFollowUp(spacingMm: tuple[float, float, float] = SPACING_MM) -> dict[str, Any]:
    """The arguments of the logic's `track`."""
    from corelib.samples.follow_up import follow_up

    visits, patient = follow_up(spacing_mm=spacingMm), SamplePatient("follow-up")
    images = [patient.scan(f"Day {day}", image) for day, image in zip(visits.days, visits.images, strict=True)]
    structures = patient.structures("Nodules on day 0", visits.structures, images[0])
    return {"images": images, "structures": structures, "times": visits.days, "time_unit": "days"}
