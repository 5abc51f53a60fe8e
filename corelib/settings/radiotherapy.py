"""The settings of a 4D study, and of mapping images, contours and dose through its fields."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Settings, choice, declared, flag, like, number, switch, text
from corelib.settings.quality import QualitySettings

PHASE_INIT = "none"
"""A study's phases share the scanner's coordinates."""
PHASE_NAME = r"[0-9][0-9A-Za-z_.-]{0,39}|[A-Za-z][0-9A-Za-z_-]{0,39}"
"""It names a folder, and cannot be taken for one of the result's files."""
_ANY_SERIES_HELP = "Accept a DICOM object whose UIDs say that it was made on another series, such as the average CT."
_OTHER_PATIENT_HELP = "Let a dose cross from one patient ID to another."
ENERGY_MASS = "energy-mass"
_MOST_MARGIN_MM = 50


def _parts(given: Any) -> tuple[str, ...]:
    """Of a line with commas or, from Python, of a number, a list or a dictionary."""
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    line = ",".join(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else str(given)
    return () if given is None else tuple(filter(None, map(str.strip, line.split(","))))


def _amount(written: str) -> float:
    """NaN for anything but a finite number from 0 up."""
    try:
        return float(written) if 0 <= float(written) < math.inf else math.nan
    except ValueError:
        return math.nan


@dataclass(frozen=True, kw_only=True)
class PhaseSettings(Settings):
    reference: str | None = text(
        None, "A phase's name, inhale or exhale. By default the one that an RTSTRUCT was drawn on, or exhale.", "PHASE"
    )
    phase: tuple[str, ...] = declared(
        list[str],
        (),
        "Name a phase yourself. Repeat it for each, in their order. SOURCE is a series' number, UID or description, "
        "a file's or folder's name, or the name that the phase has without this option.",
        "NAME=SOURCE",
        in_panel=False,
    )
    cycle: bool = flag(True, "Let neighbouring phases start and steady each other.", label="Use the cycle")
    time_weights: Any = declared(
        list[str],
        (),
        "How long each phase lasts, for the mid-position and average CT: a number for each, in their order, or "
        "NAME=NUMBER for each. By default from the phases' names.",
        "WEIGHTS",
        parse=_parts,
    )
    ventilation_blur_mm: float = number(12.0, 0, 100, "The sigma of the blur of the ventilation map.")
    margin: bool = flag(
        False,
        "Also give each ITV with a margin: each phase's structure grows by its uncertainty.",
        negatable=False,
        label="ITV with margin",
    )
    itv_margin_mm: Any = declared(
        list[str],
        (),
        "Also give each ITV grown by this margin: one number, or left-right, front-back and head-foot, as in 5,5,8.",
        "MM",
        parse=_parts,
        label="ITV margin, mm",
    )
    any_series: bool = switch(_ANY_SERIES_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        margins, weights = _parts(self.itv_margin_mm), _parts(self.time_weights)
        if len(margins) not in (0, 1, 3) or not all(_amount(part) <= _MOST_MARGIN_MM for part in margins):
            raise ChronoRegError(
                f"itv_margin_mm must be one or three numbers from 0 to {_MOST_MARGIN_MM}, not {','.join(margins)!r}.",
                "Decimals take a point, as in 2.5.",
            )
        amounts = [_amount(part.rpartition("=")[2]) for part in weights]
        if weights and not (0 < sum(amounts) < math.inf and len({"=" in part for part in weights}) == 1):
            raise ChronoRegError(
                f"time_weights must be numbers from 0 up, not all 0, and all or none named; not {','.join(weights)!r}."
            )
        margins_mm = tuple(map(float, margins * (3 if len(margins) == 1 else 1)))
        vars(self).update(itv_margin_mm=margins_mm if any(margins_mm) else (), time_weights=weights)


@dataclass(frozen=True, kw_only=True)
class ApplySettings(Settings):
    inverse: bool = switch("Map it from the fixed image to the moving one.")
    kind: str = choice(
        "auto", ["auto", "image", "labels"], "Interpolate a volume linearly as an image, or keep its labels whole."
    )
    mapping: str = choice(
        "interpolate",
        ["interpolate", ENERGY_MASS],
        "How a dose is mapped. energy-mass moves each voxel's energy and mass, and needs CT.",
    )
    margin: bool = switch("Also write each structure grown by the result's uncertainty radius.")
    any_series: bool = switch(_ANY_SERIES_HELP)
    other_patient: bool = switch(_OTHER_PATIENT_HELP)


@dataclass(frozen=True, kw_only=True)
class AccumulationSettings(Settings):
    weights: str = choice(
        "shares",
        ["shares", "factors"],
        "shares are scaled to add up to 1, for doses that are each of the whole treatment. factors are used as given.",
    )
    mapping: str = like(ApplySettings, "mapping")
    bands: bool = flag(True, "Give each DVH and figure a 95 % interval, from the phases' uncertainty.")
    any_series: bool = switch(_ANY_SERIES_HELP)
    other_patient: bool = switch(_OTHER_PATIENT_HELP)
    show_patient: bool = like(QualitySettings, "show_patient")
