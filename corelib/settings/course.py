"""The settings of a course of treatment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.settings.declaring import Settings, argument, declared, flag, like, number, optional_number, path, text
from corelib.settings.radiotherapy import AccumulationSettings


def _listed(line: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, line.split(","))))


@dataclass(frozen=True, kw_only=True)
class CourseInputs:
    planning: Path = argument("The planning CT: a file or a DICOM folder.", "PLANNING")
    fractions: Path = argument("A table with the columns image and dose, or a clinic's export folder.", "FRACTIONS")
    planning_series: str | None = text(
        None, "The number or UID of the planning CT among several.", "SERIES", in_panel=False
    )
    structures: Path | None = path("An RTSTRUCT, segmentation or label map of the planning CT.")
    planned_dose: Path | None = path("The whole plan's dose, on the planning CT.")
    earlier_image: Path | None = path("The CT of an earlier course, for re-irradiation.")
    earlier_dose: Path | None = path("That course's whole dose, on its own CT.")


@dataclass(frozen=True, kw_only=True)
class CourseSettings(Settings):
    """None of them changes a registration, so a course may be summed again with others."""

    planned_fractions: int | None = optional_number(1, 200, "The number of fractions of the planned dose.")
    earlier_fractions: int | None = optional_number(1, 200, "The number of fractions of the earlier course.")
    alpha_beta: float = number(3.0, 0.1, 100, "Alpha/beta in Gy, for the EQD2.")
    structure_alpha_beta: Any = declared(
        list[str], (), "A structure's own alpha/beta, as in GTV=10.", "NAME=GY", parse=_listed
    )
    metric: Any = declared(
        list[str], (), "A further figure for each structure, as in D98, D2cc or V20.", "FIGURE", parse=_listed
    )
    accept: Any = declared(
        list[str], (), "Sum this fraction although its registration failed.", "FRACTION", parse=_listed
    )
    bands: bool = flag(True, "Give each DVH and figure a 95 % interval, from the registrations' uncertainty.")
    any_series: bool = like(AccumulationSettings, "any_series")
    other_patient: bool = like(AccumulationSettings, "other_patient")
