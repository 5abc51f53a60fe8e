"""The dose of one fraction in Gy, from files that may hold a beam's, a fraction's or a whole plan's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import Volume
from corelib.geometry.volume import adopt_volume, resampled
from corelib.io.dicom import doses, objects
from corelib.io.dicom.plans import Plan, plan_of
from corelib.io.doses import ONE_FRACTION, read_dose_volume

EQD2_COMMENT = "EQD2"
# The largest dose that passes for one fraction's unasked: of a DICOM object that says it is more, and of any other.
_USUAL_GY, _RADIOSURGERY_GY = 12, 30
_LEAST_GY, _MOST_GY = 0.3, 250
# Between the largest values of two doses.
_ALIKE = 1.5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GivenDose:
    """The sum of its files. `header` has no pixels, and is None unless they are DICOM."""

    path: Path
    volume: Volume
    header: Dataset | None
    plan: Plan

    @property
    def largest(self) -> float:
        return float(self.volume.array.max())

    @property
    def says_whole(self) -> bool:
        return self.header is not None and self.header.get("DoseSummationType") not in ONE_FRACTION

    def of_one(self, fractions: int) -> Volume:
        if not _LEAST_GY <= (each := self.largest / fractions) <= _MOST_GY or self.largest > 2 * _MOST_GY:
            raise ChronoRegError(
                f"{self.path}: It reaches {self.largest:.4g}, which is {each:.4g} Gy in each of {fractions} fractions.",
                "Give doses in Gy, not cGy, and check their number of fractions.",
            )
        return adopt_volume(self.volume.array / np.float32(fractions), self.volume.grid)


def is_beam(path: Path) -> bool:
    with reading(path), objects.parsing():
        return bool(objects.modality_of(path)) and _is_beam(objects.read_object(path, "RTDOSE"))


def read_given(paths: Sequence[Path], plans: dict[str, Path]) -> GivenDose:
    """Several files must be the beams of one dose. A plan's own dose among them is taken in their place."""
    parts = [_read_one(path, plans) for path in paths]
    whole = [part for part in parts if not _is_beam(part.header)]
    if len(whole) > 1:
        raise ChronoRegError(
            f"{whole[0].path}: It is a dose of the same scan as {whole[1].path.name}.",
            "List the one that was delivered in a table, or give it with --planned-dose.",
        )
    if whole:
        return whole[0]
    first, *others = parts
    if first.plan.beams and first.plan.beams != len(parts):
        raise ChronoRegError(
            f"{first.path}: Its plan has {first.plan.beams} beams, but there are doses of {len(parts)}.",
            "Give each beam's once, or export their sum.",
        )
    if not first.plan.beams:
        _log.warning("A dose is made of %d single beams. Check that those are all of them.", len(parts))
    grid = first.volume.grid
    total = sum((resampled(part.volume, grid, outside=0.0).array for part in others), first.volume.array)
    if first.header is not None:
        first.header.DoseSummationType = "PLAN" if first.says_whole else "FRACTION_SESSION"
    return replace(first, volume=adopt_volume(total, grid))


def fractions_in(dose: GivenDose, planned_gy: float | None, planned_fractions: int | None) -> int:
    """How many fractions a daily dose holds, where nobody has said. `planned_gy` is the largest of a planned one."""
    if planned_gy and 1 / _ALIKE < dose.largest / planned_gy < _ALIKE:
        # Some programs export one fraction under the whole plan's label.
        return 1
    if dose.says_whole and (fractions := dose.plan.fractions):
        if fractions > 1:
            _log.warning("A daily dose is that of a plan of %d fractions, so it is divided by that.", fractions)
        return fractions
    most_gy: float = _USUAL_GY if dose.says_whole else _RADIOSURGERY_GY
    if planned_gy and planned_fractions:
        most_gy = min(most_gy, planned_gy * max(planned_fractions / _ALIKE, _ALIKE))
    if dose.largest > most_gy:
        beside = f", and a planned fraction {planned_gy:.3g} Gy" if planned_gy else ""
        raise ChronoRegError(
            f"{dose.path}: It reaches {dose.largest:.4g}{beside}, as a whole plan's dose or one in cGy would.",
            "Give its number of fractions in the table's column plan_fractions: 1 if it is one fraction's, in Gy.",
        )
    if dose.says_whole:
        _log.warning("A daily dose is labelled as a whole plan's. It is as low as one fraction's, and is taken as one.")
    return 1


def _is_beam(header: Dataset | None) -> bool:
    return header is not None and str(header.get("DoseSummationType")).startswith("BEAM")


def _read_one(path: Path, plans: dict[str, Path]) -> GivenDose:
    volume, header = read_dose_volume(path)
    plan = Plan()
    with reading(path):
        if volume.grid.ndim != 3:
            raise ChronoRegError("It is 2D.", "Give a dose on a 3D grid.")
        if header is not None:
            del header.PixelData
            _require_physical_gy(header)
            known = objects.image_uids(header.get("ReferencedRTPlanSequence")) <= plans.keys()
            plan = plan_of(header, plans if known else doses.neighbours_in(path.parent))
    values = np.maximum(volume.array, 0, dtype=np.float32)
    return GivenDose(path, adopt_volume(values, volume.grid), header, plan)


def _require_physical_gy(header: Dataset) -> None:
    kind = str(header.get("DoseType") or "PHYSICAL")
    if str(header.get("DoseUnits") or "GY") != "GY":
        raise ChronoRegError(f"Its units are {str(header.DoseUnits).lower()}.", "Export it in Gy.")
    if kind == "ERROR" or EQD2_COMMENT in str(header.get("DoseComment") or "").upper():
        raise ChronoRegError("It is an EQD2 or a difference of doses.", "Give the dose itself.")
    if kind == "EFFECTIVE":
        _log.warning("A dose is marked as effective, as with protons. Check that it is not an EQD2 or BED already.")
