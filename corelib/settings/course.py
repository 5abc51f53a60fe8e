"""The settings of a course of treatment."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import (
    Settings,
    argument,
    choice,
    declared,
    flag,
    like,
    number,
    optional_number,
    path,
    text,
)
from corelib.settings.dose_figures import dose_figure_named
from corelib.settings.radiotherapy import AccumulationSettings
from corelib.settings.registration import RegistrationSettings, comma_separated

USUAL_FIGURES = ("d98", "d95", "d50", "mean", "d2", "d2cc", "min", "max", "v5", "v20")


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

    @property
    def paths(self) -> list[Path]:
        return [value for value in vars(self).values() if isinstance(value, Path)]


@dataclass(frozen=True, kw_only=True)
class CourseSettings(Settings):
    """None of them changes a registration, so a course may be summed again with others."""

    planned_fractions: int | None = optional_number(1, 200, "The number of fractions of the planned dose.")
    earlier_fractions: int | None = optional_number(1, 200, "The number of fractions of the earlier course.")
    alpha_beta: float = number(3.0, 0.1, 100, "Alpha/beta in Gy, for the EQD2.")
    structure_alpha_beta: Any = declared(
        list[str], (), "A structure's own alpha/beta, as in GTV=10.", "NAME=GY", parse=comma_separated
    )
    metric: Any = declared(
        list[str], (), "A further figure for each structure, as in D98, D2cc or V20.", "FIGURE", parse=comma_separated
    )
    accept: Any = declared(
        list[str],
        (),
        "Sum this fraction although it failed, or looks like a repeat or another person.",
        "FRACTION",
        parse=comma_separated,
    )
    isocentre: Any = like(
        RegistrationSettings,
        "isocentre",
        "The point of the planning CT, in LPS mm, about which couch shifts are given. By default the plan's, or the "
        "middle of its high dose or of the CT.",
    )
    setup: str = choice(
        "corrected",
        ["corrected", "shifted", "stored"],
        "Where the planned dose lies when it stands in: moved by the whole couch shift, by that without its "
        "rotations, or not at all, for scans that are stored in the treated position.",
    )
    bands: bool = flag(True, "Give each DVH and figure a 95 % interval, from the registrations' uncertainty.")
    any_series: bool = like(AccumulationSettings, "any_series")
    other_patient: bool = like(AccumulationSettings, "other_patient")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.structure_alpha_beta, Mapping):
            vars(self)["structure_alpha_beta"] = [f"{name}={gy}" for name, gy in self.structure_alpha_beta.items()]
        for name in ("structure_alpha_beta", "metric", "accept"):
            given = getattr(self, name)
            vars(self)[name] = tuple(
                map(str, given if isinstance(given, list | tuple | set) else [given] * bool(given))
            )
        vars(self)["metric"] = tuple(dose_figure_named(name).name for name in self.metric)
        if self.isocentre is not None:
            vars(self)["isocentre"] = _point(self.isocentre)
        for entry in self.structure_alpha_beta:
            _name_and_ratio(entry)

    @property
    def figures(self) -> list[str]:
        return list(dict.fromkeys([*USUAL_FIGURES, *self.metric]))

    @property
    def alpha_betas(self) -> dict[str, float]:
        return dict(map(_name_and_ratio, self.structure_alpha_beta))


def _point(numbers: Any) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        if len(point := tuple(map(float, numbers))) == 3 and all(map(math.isfinite, point)):
            return point
    raise ChronoRegError(f"The isocentre must be three numbers, not {numbers!r}.")


def _name_and_ratio(entry: str) -> tuple[str, float]:
    name, _, ratio = entry.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return name.strip(), CourseSettings(alpha_beta=float(ratio)).alpha_beta
    raise ChronoRegError(
        f"{entry!r} is not a structure's alpha/beta.", "Write it like GTV=10 or Cord=2.5, from 0.1 to 100 Gy."
    )
