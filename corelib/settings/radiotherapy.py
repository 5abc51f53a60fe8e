"""The settings of a 4D study, and of mapping images, contours and dose through its fields."""

from dataclasses import dataclass

from corelib.settings.declaring import Settings, choice, declared, flag, like, number, switch, text
from corelib.settings.quality import QualitySettings

PHASE_INIT = "none"
"""A study's phases share the scanner's coordinates."""
PHASE_NAME = r"[0-9][0-9A-Za-z_.-]{0,39}|[A-Za-z][0-9A-Za-z_-]{0,39}"
"""It names a folder, and cannot be taken for one of the result's files."""
_ANY_SERIES_HELP = "Accept a DICOM object whose UIDs say that it was made on another series, such as the average CT."
_OTHER_PATIENT_HELP = "Let a dose cross from one patient ID to another."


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
    ventilation_blur_mm: float = number(12.0, 0, 100, "The sigma of the blur of the ventilation map.")
    margin: bool = flag(
        False,
        "Also give each ITV with a margin: each phase's structure grows by its uncertainty.",
        negatable=False,
        label="ITV with margin",
    )
    any_series: bool = switch(_ANY_SERIES_HELP)


@dataclass(frozen=True, kw_only=True)
class ApplySettings(Settings):
    inverse: bool = switch("Map it from the fixed image to the moving one.")
    kind: str = choice(
        "auto", ["auto", "image", "labels"], "Interpolate a volume linearly as an image, or keep its labels whole."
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
    bands: bool = flag(True, "Give each DVH and figure a 95 % interval, from the phases' uncertainty.")
    any_series: bool = switch(_ANY_SERIES_HELP)
    other_patient: bool = switch(_OTHER_PATIENT_HELP)
    show_patient: bool = like(QualitySettings, "show_patient")
