"""Reading a dose for a registration, and refusing those that do not belong to it or to each other."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from corelib.errors import ChronoRegError
from corelib.files import reading
from corelib.geometry import Volume
from corelib.io import read_volume
from corelib.io.dicom import doses, objects
from corelib.io.dicom.objects import ImageRecord
from corelib.io.stored_registration import StoredRegistration

_OTHER_PATIENT = "If that is meant, pass --other-patient."
ONE_FRACTION = ("BEAM_SESSION", "BRACHY_SESSION", "CONTROL_POINT", "FRACTION_SESSION")
# Between the largest values of doses that are each of the whole treatment, and of any parts of one.
_MOST_RATIO, _MOST_RATIO_OF_PARTS = 5, 50
_MOST_GY = 500

_log = logging.getLogger(__name__)


def read_dose(
    path: Path, image: ImageRecord, role: str, remedy: str | None, *, any_phase: bool = False
) -> tuple[Volume, Dataset | None]:
    """An RT dose with its data set, or any volume. With a `remedy` of None, another frame of reference only warns."""
    volume, dataset = read_dose_volume(path)
    with reading(path):
        require_dose_on(dataset, path.parent, image, role, remedy, any_phase=any_phase)
    return volume, dataset


def read_dose_volume(path: Path) -> tuple[Volume, Dataset | None]:
    with reading(path):
        if path.is_dir():
            raise ChronoRegError("It is a folder, as an image series is.", "Give the file of an RTDOSE, or a volume.")
        if objects.modality_of(path):
            dataset = objects.read_object(path, "RTDOSE")
            return doses.dose_in(dataset), dataset
    volume = read_volume(path)
    with reading(path):
        if not np.isfinite(volume.array).all():
            raise ChronoRegError("It holds NaN or infinite doses.", "Set them to 0, or compute them again.")
        if (least := float(volume.array.min())) < -0.05 * float(volume.array.max()):
            raise ChronoRegError(f"Its values go down to {least:g}, as those of a CT do.", "Give a dose.")
    return volume, None


def require_dose_on(
    dataset: Dataset | None, folder: Path, image: ImageRecord, role: str, remedy: str | None, *, any_phase: bool = False
) -> None:
    """Its plan and structure set are looked for in `folder`."""
    if dataset is None or not (doses.frame_of(dataset).frames and image.get("frame_uid")):
        _warn_untied(role)
        return
    is_elsewhere = doses.frame_of(dataset).is_on(image) is False
    if remedy is not None and (is_elsewhere or not any_phase):
        doses.dose_references(dataset, folder).require_on(image, role, remedy)
    elif is_elsewhere:
        _log.warning("A dose lies in another frame of reference than %s.", role)


def _warn_untied(role: str) -> None:
    _log.warning(
        "No frame of reference ties a dose to %s. Check that it is this patient's, in these coordinates.", role
    )


def require_one_patient(path: Path, dose: Dataset | None, registration: StoredRegistration, *, allowed: bool) -> None:
    if registration.joins_patients:
        problem = "The registration is between different patient IDs."
    elif dose is not None and objects.are_different_patients(dose, registration.source, registration.target):
        problem = "It has another patient ID than the registered images."
    else:
        return
    if not allowed:
        raise ChronoRegError(f"{path}: {problem} One patient's dose would become another's.", _OTHER_PATIENT)
    _log.warning("A dose was mapped from one patient ID to another.")


@dataclass(frozen=True)
class DoseScale:
    """What must agree between doses that are added up. `extent` is the DoseSummationType, if there is one."""

    path: Path
    units: str | None
    extent: str
    largest: float
    weight: float


def scale_of(path: Path, dose: Volume, dataset: Dataset | None, weight: float) -> DoseScale:
    units, extent = None, ""
    if dataset is not None:
        unit, kind = str(dataset.get("DoseUnits") or "GY"), str(dataset.get("DoseType") or "PHYSICAL")
        units = ("Gy" if unit == "GY" else unit.lower()) + ("" if kind == "PHYSICAL" else f" ({kind.lower()})")
        extent = str(dataset.get("DoseSummationType") or "")
    return DoseScale(path, units, extent, float(dose.array.max()), weight)


def require_alike(scales: Sequence[DoseScale], *, are_shares: bool) -> None:
    """Factors may be meant to make up for a difference, so with them it only warns."""

    def doubt(problem: str) -> None:
        if are_shares:
            raise ChronoRegError(f"{problem} Give all alike, or make up for it with --weights factors.")
        _log.warning("%s Check that the weights make up for it.", problem)

    if len(units := {scale.units or "an unknown unit" for scale in scales}) > 1:
        raise ChronoRegError(f"{scales[-1].path}: The doses are in {' and '.join(sorted(units))}.", "Give all in one.")
    extents = sorted({scale.extent for scale in scales} - {""})
    if len({extent in ONE_FRACTION for extent in extents}) > 1:
        doubt(f"Some doses are of one fraction and others of a whole course ({', '.join(extents)}).")
    elif len({extent.removeprefix("MULTI_") for extent in extents}) > 1:
        _log.warning(
            "The doses sum up different things (%s). Check that none is a part of another.", ", ".join(extents)
        )
    if empty := [scale.path.name for scale in scales if not scale.largest > 0]:
        _log.warning("These doses are 0 everywhere: %s.", ", ".join(dict.fromkeys(empty)))
    if sizes := sorted(
        (scale.largest * (1 if are_shares else scale.weight), scale.path.name)
        for scale in scales
        if scale.largest * scale.weight > 0
    ):
        (least, low), (most, high) = sizes[0], sizes[-1]
        if most > (_MOST_RATIO if are_shares else _MOST_RATIO_OF_PARTS) * least:
            doubt(
                f"{high} reaches {most:.4g} and {low} only {least:.4g}, "
                "as if they were in cGy and Gy, or of a course and a fraction."
            )
    if scales[0].units == "Gy" and (most := max(scale.largest for scale in scales)) > _MOST_GY:
        _log.warning("A dose reaches %.0f Gy. Check that its values are not cGy.", most)
